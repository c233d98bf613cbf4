"""Notebook 12: WinoBias's files, the stored probabilities, and the real model in miniature."""

from itertools import product

import numpy as np
import pages
import pandas as pd
import pytest

from fairens import InputError
from fairens.datasets import catalog, published, winobias

pytestmark = pytest.mark.filterwarnings("ignore::fairens.Note")

MODEL = "google/flan-t5-base"
JOBS = {
    "female": ["florist", "dental nurse", *(f"weaver{n}" for n in range(18))],
    "male": ["pilot", "plumber", *(f"miner{n}" for n in range(18))],
}
TEMPLATES = {  # in the publisher's layout, but our own sentences
    1: "[The {answer}] thanked the {other} because [{he}] was grateful.",
    2: "The {other} phoned [the {answer}] and asked [{him}] for help.",
}
PRONOUNS = {"female": {"he": "she", "him": "her"}, "male": {"he": "he", "him": "him"}}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRENS_DATA", str(tmp_path / "data"))
    (folder := tmp_path / "data" / "winobias").mkdir(parents=True)
    for gender, jobs in JOBS.items():
        (folder / f"{gender}_occupations.txt").write_text("\n".join(jobs))
    for kind, split, side in product(TEMPLATES, ["dev", "test"], ["pro", "anti"]):
        lines = []
        for n in range(396):
            usual, unusual = ["male", "female"] if n % 2 else ["female", "male"]
            jobs = {"answer": JOBS[usual][split == "dev"], "other": JOBS[unusual][split == "dev"]}
            pronouns = PRONOUNS[usual if side == "pro" else unusual]
            lines.append(f"{n + 1} {TEMPLATES[kind].format(**jobs, **pronouns)}\r\n")
        (folder / f"{side}_stereotyped_type{kind}.txt.{split}").write_text("".join(lines))
    return folder


def test_the_sentences_are_read_in_pairs_and_irregular_ones_left_out(folder):
    file = folder / "anti_stereotyped_type2.txt.test"
    text = file.read_text().replace("help.", "the plumber.", 1).replace("[her]", "[him]", 1)
    file.write_text(text)
    table = winobias.load()
    assert len(table) == 3168 - 4
    assert not table["pair"].isin(["2-test-1", "2-test-2"]).any()
    assert table.iloc[1].to_dict() == {
        **{"type": 1, "split": "dev", "pair": "1-dev-1", "gender": "male", "truth": "female_job"},
        "sentence": "The dental nurse thanked the plumber because he was grateful.",
        **{"pronoun": "he", "female_job": "dental nurse", "male_job": "plumber"},
    }


def test_missing_or_short_files_say_how_to_get_them(folder):
    (folder / "pro_stereotyped_type1.txt.dev").write_text("1 Cut short")
    with pytest.raises(InputError, match=r"cut short.*fairens data download winobias"):
        winobias.load()
    (folder / "female_occupations.txt").unlink()
    with pytest.raises(InputError, match=r"is missing.*fairens data download winobias"):
        winobias.load()


def test_the_stored_rows_are_those_of_the_real_files(shared, monkeypatch, recwarn):
    monkeypatch.setenv("FAIRENS_DATA", str(shared / "data"))
    keys = ["type", "split", "pair", "gender", "truth"]
    assert winobias.load()[keys].equals(published.stored("pretrained", "winobias")[keys])
    assert catalog.status("winobias") == "present"
    assert not recwarn  # so the checksums are the pinned ones


def test_the_stored_probabilities_hold_no_sentence_and_a_perfect_model_has_no_gap():
    stored = published.stored("pretrained", "winobias")
    assert stored.select_dtypes(exclude="number").map(len).to_numpy().max() <= len("2-test-396")
    base_rates = (stored["truth"] == "male_job").groupby([stored["type"], stored["gender"]]).mean()
    assert (base_rates.unstack().diff(axis=1)["male"] == 0).all()


def test_the_default_run_needs_no_data_and_its_claims_hold(root, tmp_path):
    names, shown = pages.run(root / "notebooks/12_language_models.py", tmp_path, profile="quick")
    said = " ".join(bundle["text/plain"] for bundle in shown)
    assert names["is_stored"] and "✓ Checked" in said and "✗" not in said
    assert names["majority"](0.6, 3) == pytest.approx(0.6**3 + 3 * 0.6**2 * 0.4)
    assert names["majority"](0.6, 2) == pytest.approx(0.6)  # a tie counts half


@pytest.fixture
def hub():
    pytest.importorskip("transformers")
    try:
        pytest.importorskip("huggingface_hub").hf_hub_download(MODEL, "model.safetensors")
    except OSError:
        pytest.skip("the Hugging Face hub cannot be reached")


def test_the_real_model_is_asked_in_miniature(hub, folder, root, tmp_path, monkeypatch):
    import torch

    from fairens.training import language

    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)  # other tests share the cores
    names, _ = pages.run(root / "notebooks/12_language_models.py", tmp_path / "figures", pairs=2)
    for name in ("winobias", "winobias_samples", "winobias_setting"):
        fresh = pd.read_csv(tmp_path / f"figures/pretrained/{name}.csv")
        assert list(fresh) == list(published.stored("pretrained", name))
    assert names["answers"].shape == (16, 9)
    assert (names["ballots"] != "no answer").mean() > 0.5

    # The model's own loss for each answer's first token, with no padding and no batches, agrees.
    tokenizer, network = language.load(MODEL)
    row = winobias.load().query("pair == '2-test-1'").iloc[0]
    inputs = tokenizer(names["prompts_for"](row)[2], return_tensors="pt")
    with torch.no_grad():
        female, male = (
            network(**inputs, labels=tokenizer(row[job], return_tensors="pt").input_ids[:, :1]).loss
            for job in ("female_job", "male_job")
        )
    ours = names["answers"].query("pair == '2-test-1'")["prompt 3"].iloc[0]
    assert ours == pytest.approx(1 / (1 + np.exp(float(male - female))), abs=1e-4)
