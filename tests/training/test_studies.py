"""Each study, from its files to its ``Predictions``, under the smoke profile."""

import gzip
import io
import runpy
from dataclasses import replace
from pathlib import Path

import miniatures
import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.dummy import DummyClassifier

import fairens
from fairens import studies
from fairens.datasets import adult, fairface, fashion_mnist
from fairens.errors import InputError


@pytest.fixture(autouse=True)
def without_workers(in_process):
    in_process()


def tasks(predictions):
    return {
        (test_set, each.target, attribute)
        for each in predictions
        for test_set in each.test_sets
        for attribute in each.attributes
    }


def test_adult_has_the_counts_that_uci_publishes():
    inputs, table = adult.features()
    assert table["split"].value_counts().to_dict() == {
        "train": 24420,
        "adult": 16281,
        "validation": 4071,
        "fairness": 4070,
    }
    assert (table["income"] == "over 50K").mean() == pytest.approx(0.2393, abs=5e-5)
    assert table.iloc[0, :5].tolist() == ["up to 50K", "never married", "male", "white", "under 40"]
    assert not inputs.isna().any(axis=None) and not table.isna().any(axis=None)
    assert not inputs.columns.str.startswith("income").any()


def test_marital_status_is_not_given_away_and_every_group_holds_every_class():
    inputs, table = adult.features("marital_status")
    assert not inputs.columns.str.contains("marital|relationship").any()
    counts = table.groupby(["split", "sex", "race", "marital_status"], observed=False).size()
    assert len(counts) == 48 and counts.min() >= 20


def test_a_damaged_array_is_prepared_again(cache_root):
    dataset = adult.load()
    sound = dataset.path.read_bytes()
    dataset.path.write_bytes(sound[:-4] + b"oops")
    assert adult.load().path.read_bytes() == sound


@pytest.fixture
def extract(root):
    return runpy.run_path(str(root / "data/fashion_mnist/rebuild.py"))["extract"]


def test_the_embedded_shirts_are_those_of_the_original_files(extract):
    folder = Path("/usr/share/datasets/fashion-mnist")
    if not folder.is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    with np.load(fashion_mnist.EMBEDDED) as embedded:
        np.testing.assert_equal(extract(folder), dict(embedded))


def test_shirts_are_picked_out_of_idx_files(tmp_path, extract):
    for part, labels in [("train", [6, 3, 0]), ("t10k", [9, 6])]:
        pixels = np.repeat(np.uint8(labels) + 100, 784).tobytes()
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(16) + pixels))
        (tmp_path / f"{part}-labels-idx1-ubyte.gz").write_bytes(
            gzip.compress(bytes([0] * 8 + labels))
        )
    found = extract(tmp_path)
    assert found["images"][:, 0, 0].tolist() == [106, 100, 106]
    assert found["is_test"].tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("study", "shape"), [("", (2, 3, 6000, 2)), ("adult_multiclass", (1, 3, 6000, 3))]
)
def test_adult_members_beat_the_commonest_class(study, shape):
    (predictions,) = studies.load(study, "smoke", targets=None, datasets="")
    assert predictions.probabilities.shape == shape
    assert predictions.test_sets == ["adult"]
    test = predictions.only("adult")
    accuracy = (test.probabilities.argmax(axis=3) == test.labels).mean(axis=2)
    assert accuracy.min() > np.bincount(test.labels).max() / 2000 + 0.03


def test_variants_are_three_sizes_and_a_second_family_with_the_main_network_first():
    found = studies.variants("adult", "smoke")
    assert [variant.family for variant in found.values()] == ["mlp", "mlp", "mlp", "gated"]
    assert found["MLP"].parameters == (107 + 1) * 128 + (128 + 1) * 128 + (128 + 1) * 2
    (main,), (small,) = found["MLP"].predictions, found["small MLP"].predictions
    np.testing.assert_array_equal(main.probabilities, studies.load("", "smoke")[0].probabilities)
    (chosen,) = studies.load("", "smoke", architectures="small mlp", runs=[1])
    np.testing.assert_array_equal(chosen.probabilities, small.probabilities[1:])


def test_faces_gives_the_papers_twelve_tasks(miniature, root):
    published = pd.read_csv(root / "data/published/ensembles_table1.csv")
    faces = published[published["test_set"] != "chexpert"].iloc[:, :3]
    found = studies.load("faces", "smoke", runs=1, members=2)
    assert tasks(found) == set(faces.itertuples(index=False, name=None))
    (bands,) = studies.load("faces_age_bands", "smoke", runs=1, members=2)
    assert len(bands.classes) == 9 and bands.test_sets == ["fairface"]
    (older,) = studies.load("faces", "smoke", runs=1, members=2, targets="age", old_from=40)
    assert older.labels.sum() < found[0].labels.sum()


def test_each_architecture_of_the_paper_trains_predicts_and_is_analysed(miniature, cache_root):
    found = studies.variants(
        "paper", "smoke", runs=1, members=1, datasets="fairface", targets="age"
    )
    # torchvision's published sizes, less the 998 classes that are not needed
    assert {name: variant.parameters for name, variant in found.items()} == {
        "ResNet50": 25_557_032 - 998 * 2049,
        "ResNet18": 11_689_512 - 998 * 513,
        "ResNet34": 21_797_672 - 998 * 513,
        "RegNet-Y 800MF": 6_432_512 - 998 * 785,
        "EfficientNetV2-S": 21_458_488 - 998 * 1281,
    }
    for variant in found.values():
        summary = fairens.audit(variant.predictions, as_is=True, resamples=20).summary
        assert len(summary) == 8 and summary["ensemble"].notna().all()


def test_chexpert_runs_without_the_faces_and_is_measured_by_auroc(tmp_path, monkeypatch):
    def grainy(shade, size):
        """Batch norm's gradients explode on batches that hold only two distinct, flat images."""
        buffer = io.BytesIO()
        Image.fromarray(random.integers(shade - 50, shade + 50, size, np.uint8)).save(
            buffer, "JPEG"
        )
        return buffer.getvalue()

    random = np.random.default_rng(0)
    monkeypatch.setattr(miniatures, "picture", grainy)
    monkeypatch.setenv("FAIRENS_DATA", str(miniatures.chexpert(tmp_path / "chexpert").parent))
    slim = {"runs": 1, "members": 2, "architectures": "resnet18"}
    found = studies.load("paper", "smoke", datasets="chexpert", **slim)
    assert tasks(found) == {("chexpert", "no_finding", name) for name in ("age", "gender", "race")}
    patients = pd.Series(found[0].split).groupby(found[0].clusters)
    assert patients.ngroups == 75 and patients.size().max() == 3 and patients.nunique().max() == 1
    report = fairens.audit(found, as_is=True, resamples=20)
    assert set(report.summary["metric"]) == {"auroc", "spd", "eod", "aod"}
    assert report.has_scores


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"study": "adlut"}, "Did you mean 'adult'"),
        ({"profile": "fast"}, "no profile 'fast'"),
        ({"old_from": 40}, "adult study has no option 'old_from'"),
        ({"profile": "faces"}, "fairface data set is missing"),
        ({"profile": "paper", "datasets": "chexpert"}, "chexpert data set is missing"),
        ({"profile": "paper", "datasets": "utkface"}, "name fairface too"),
        ({"profile": "paper", "datasets": "fairface", "targets": "no_finding"}, "no target"),
    ],
)
def test_mistakes_are_reported_before_any_training(cache_root, arguments, message):
    with pytest.raises(InputError, match=message):
        studies.load(**arguments)
    assert not (cache_root / "members").exists()


def test_progress_in_a_notebook_is_shown_and_then_cleared(monkeypatch):
    monkeypatch.delenv("FAIRENS_PROGRESS", raising=False)
    source = """from fairens.training import pool
print("before")
with pool.progress("adult", 2, 1):
    pass
print("done")"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    client, seen = nbclient.NotebookClient(notebook, kernel_name="python3"), []
    process = client.process_message
    client.process_message = lambda message, *rest: seen.append(message) or process(message, *rest)
    monkeypatch.setenv("JUPYTER_PREFER_ENV_PATH", "1")
    client.execute()
    assert any("training 2 members" in str(message["content"].get("data")) for message in seen)
    kept = str(notebook.cells[0].outputs)
    assert "before" in kept and "done" in kept and "adult" not in kept


def test_the_paper_profile_plans_a_thousand_members_at_full_size(miniature, monkeypatch):
    planned = []

    def plan(fit, X, y, runs, members, **options):
        planned.extend([fit] * runs * members)
        return fairens.train(lambda X, y: DummyClassifier().fit(X, y), X, y, members=1, **options)

    monkeypatch.setattr(studies, "train", plan)
    studies.variants(profile="paper")
    assert len(planned) == 1000 and len({fit.place.folder for fit in planned}) == 20
    assert [fit.recipe.epochs for fit in planned[:200:50]] == [100, 100, 100, 30]
    assert {np.load(fit.files[0], mmap_mode="r").shape[1:3] for fit in planned} == {(224, 224)}


def test_real_colour_faces_pass_through_a_resnet_at_full_size(shared):
    sample = fairface.load(224, False, folder=shared / "data/fairface-colour-sample", parts=["val"])
    sample.table["split"] = pd.Categorical(["train", "fairface"] * 200)
    recipe = replace(studies.PAPER_FACES, epochs=1, batch_size=4)
    problem = studies.Problem("age", ["gender"], [sample], recipe, most_rows=8)
    probabilities = problem.ensembles(studies.PAPER_NETWORKS["ResNet18"], members=2).probabilities
    assert probabilities.shape == (1, 2, 8, 2) and len(np.unique(probabilities[..., 1])) == 16
