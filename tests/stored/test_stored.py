"""What each release stored opens today, and gives what it gave then. See README.md."""

import hashlib
import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import fairens
from fairens.command.cli import main
from fairens.datasets import images

HERE = Path(__file__).parent
RELEASES = sorted(path.name for path in HERE.glob("release*"))
PEOPLE = pd.read_csv(HERE / "people.csv")
NEW = PEOPLE.head(60)  # the rows that were decided
FEATURES = ["x1", "x2"]

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning", "ignore:A rule that was given a seed"
)


def read(path):
    return json.loads(path.read_text("utf-8"))


def each_in(index):
    """A case for each entry of every release's index: (folder, name, what the release gave)."""
    cases = [
        pytest.param(HERE / release, name, then, id=f"{release}-{name}")
        for release in RELEASES
        for name, then in read(HERE / release / index).items()
    ]
    return pytest.mark.parametrize(("folder", "name", "then"), cases)


def assert_decides_as_then(rule, then, draws):
    rows, given = NEW[then["predictions"]].to_numpy(), {"sensitive_features": NEW["sex"]}
    if rule.needs_proxy:
        given["proxy"] = NEW["hint"]
    np.testing.assert_allclose(rule.predict_proba(rows, **given), then["probabilities"], atol=1e-9)
    assert rule.predict(rows, **given, keys=NEW["id"]).tolist() == then["keyed"]
    if rule.random_state is None:  # the seed was the default, which no longer fixes keyless draws
        rule.set_params(random_state=0)
    assert rule.predict(rows, **given).tolist() == then[draws]
    # Saved again, a rule has only rounded counts, so it is given its fitted rows.
    rows = [
        PEOPLE[then["predictions"]].to_numpy(),
        PEOPLE["hired" if rule.rule_.n_classes == 2 else "grade"],
    ]
    given = {
        "sensitive_features": PEOPLE["sex"],
        "proxy": PEOPLE["hint"] if rule.needs_proxy else None,
    }
    given["sample_weight"] = PEOPLE["weight"] if then["predictions"] == "points" else None
    told = rule.explain(*rows, **given) if rule.rule_.records else rule.explain()
    assert told.summary[[*then["summary"]]].to_dict() == pytest.approx(then["summary"])


def test_every_released_version_of_the_rule_file_is_stored():
    documents = map(read, HERE.glob("release*/*.json"))
    assert {document["version"] for document in documents if "sha256" in document} == {1, 2, 3}


@each_in("rules.json")
def test_a_rule_file_decides_as_it_did_and_can_be_saved_again(folder, name, then, tmp_path):
    rule = fairens.load_rule(folder / f"{name}.json")
    rule.save(tmp_path / "again.json")
    assert_decides_as_then(rule, then, "first_draws")
    assert_decides_as_then(fairens.load_rule(tmp_path / "again.json"), then, "first_draws")


@each_in("rules.json")
def test_a_pickled_rule_goes_on_drawing_where_it_stopped(folder, name, then, tmp_path):
    rule = pickle.loads((folder / f"{name}.pickle").read_bytes())
    again = pickle.loads(pickle.dumps(rule))
    rule.save(tmp_path / "rule.json")
    assert_decides_as_then(rule, then, "next_draws")
    assert_decides_as_then(again, then, "next_draws")
    assert_decides_as_then(fairens.load_rule(tmp_path / "rule.json"), then, "first_draws")


@each_in("classifiers.json")
def test_a_pickled_classifier_decides_as_it_did_and_can_be_refitted(folder, name, then):
    model = pickle.loads((folder / f"classifier_{name}.pickle").read_bytes())
    model.rule_.set_params(random_state=0)  # the default of the time
    decided = model.predict(NEW[FEATURES].to_numpy(), sensitive_features=NEW["sex"])
    assert decided.tolist() == then["draws"]

    X, y, groups = PEOPLE[FEATURES].to_numpy(), PEOPLE[then["labels"]], PEOPLE["sex"]
    refitted = clone(model).fit(X, y, sensitive_features=groups)
    assert refitted.score(X, y, sensitive_features=groups) > 1 / y.nunique()


def test_a_pickled_rule_remembers_that_it_was_given_no_threshold():
    rule = pickle.loads((HERE / "release3/scores.pickle").read_bytes())
    with pytest.raises(fairens.InputError, match="needs probabilities"):
        rule.fit(PEOPLE["points"], PEOPLE["hired"], sensitive_features=PEOPLE["sex"])


def test_a_pickle_opens_in_a_process_that_has_not_imported_fairens():
    code = "import pickle, sys; print(type(pickle.load(sys.stdin.buffer)).__name__)"
    content = (HERE / "release1/classifier_scores.pickle").read_bytes()
    printed = subprocess.check_output([sys.executable, "-c", code], input=content)
    assert printed.strip() == b"FairClassifier"


def test_the_class_that_pickled_predictions_name_is_found():
    assert pickle.loads(b"cfairens.predictions\nPredictions\n.") is fairens.Predictions


each_audit = pytest.mark.parametrize(
    "folder", sorted(HERE.glob("release*/audit_*/")), ids=lambda p: f"{p.parent.name}-{p.name}"
)


@each_audit
def test_an_audits_rules_read_their_file_and_decide_as_they_did(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(HERE)
    then, out = read(folder.with_suffix(".json")), tmp_path / "decided.csv"
    file, flags = then["command"][1], {"--drop-missing"} & set(then["command"])
    assert then["decisions"]
    for rule, decisions in then["decisions"].items():
        assert main(["apply", str(folder / rule), file, *flags, "--seed=0", f"--out={out}"]) == 0
        assert pd.read_csv(out, keep_default_na=False)["decision"].tolist() == decisions
        out.unlink()


@pytest.mark.parametrize("name", ["coded", "keyless"])
def test_a_rule_reads_its_file_though_an_audit_would_now_refuse_it(name, tmp_path, monkeypatch):
    monkeypatch.chdir(HERE)
    then, out = read(HERE / f"release3/lenient_{name}.json"), tmp_path / "decided.csv"
    stored, again = HERE / f"release3/lenient_{name}_rule.json", tmp_path / "again.json"
    fairens.load_rule(stored).save(again)
    file = then["command"][1]
    for rule in (stored, again):
        assert main(["apply", str(rule), file, "--seed=0", f"--out={out}"]) == 0
        assert pd.read_csv(out)["decision"].tolist() == then["decisions"]
        out.unlink()
        assert main(["check", str(rule), file, "--label=hired"]) == 0


@each_audit
def test_an_audit_can_be_redone_in_its_folder(folder, tmp_path, monkeypatch):
    """Only audit.json can tell today's code that it may replace these files."""
    monkeypatch.chdir(HERE)
    command = read(folder.with_suffix(".json"))["command"]
    out = shutil.copytree(folder, tmp_path / "report")
    assert main([*command, "--tables-only", "--out", str(out)]) == 0
    estimates = ["attribute", "metric", "member", "ensemble", "change"]
    then, now = (pd.read_csv(place / "summary.csv")[estimates] for place in (folder, out))
    pd.testing.assert_frame_equal(now, then)


def test_saved_predictions_open_whole():
    report = fairens.audit(HERE / "release3/predictions.npz")
    then = pd.read_csv(HERE / "release3/predictions_summary.csv")
    numbers = ["member", "ensemble", "change", "low", "high"]
    np.testing.assert_allclose(report.summary[numbers], then[numbers], atol=1e-9)

    tested, people = report.tasks[0].predictions, PEOPLE[100:]
    assert (tested.threshold, tested.combine, tested.favourable) == (0.4, "logit", "yes")
    assert (tested.classes, tested.member_names) == (("no", "yes"), ("model_1", "model_2"))
    assert tested.attributes["sex"].to_dict() == people.set_index("id")["sex"].to_dict()
    assert tested.weights.tolist() == people["weight"].tolist()
    assert len(set(tested.clusters)) == people["household"].nunique()


@pytest.mark.parametrize("kind", ["tree", "network"])
def test_kept_members_give_the_predictions_that_they_gave(kind):
    if kind == "network" and sys.version_info[:2] != (3, 12):
        pytest.skip("a class of __main__ is pickled as the byte code of one version of Python")
    then = read(HERE / f"release3/kept_{kind}.json")
    X = PEOPLE.loc[then["rows"], FEATURES].to_numpy("float32")
    [members] = fairens.load_members(HERE / f"release3/kept_{kind}")
    if kind == "tree":
        scores = [member.predict_proba(X)[:, 1] for member in members]
    else:
        import torch

        scores = [member(torch.tensor(X)).softmax(dim=1)[:, 1].tolist() for member in members]
    np.testing.assert_allclose([scores], then["scores"], atol=1e-5)


@pytest.mark.parametrize("release", RELEASES)
def test_prepared_images_are_served_without_decoding(release, tmp_path, monkeypatch):
    """Format 1 finds an array by a stamp of the images' paths and times, so that is made here."""
    monkeypatch.setenv("FAIRENS_CACHE", str(tmp_path))
    monkeypatch.setattr(images, "decode", lambda *_: pytest.fail("an image was decoded"))
    [array] = (HERE / release).glob("*.npy")
    pictures, stamp = (HERE / "images").resolve(), "(4, 4, 4, 3)"
    for image in sorted(pictures.iterdir()):
        status = image.stat()
        stamp += ascii((str(image), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        stamp += "None"
    (folder := tmp_path / "images/v1").mkdir(parents=True)
    (folder / f"{hashlib.sha256(stamp.encode()).hexdigest()}.txt").write_text(array.stem)
    shutil.copy(array, folder)

    entries = sorted(images.scan(pictures), key=str)
    served = images.prepare("toy", entries, pd.DataFrame(index=range(4)), size=4, grey=False)
    assert served.fingerprint == array.stem
