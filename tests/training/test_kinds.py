"""``fairens.train`` with lists of members, kept members, mappings, Datasets and Hugging Face."""

import copy
import json
import subprocess
import sys
import threading
import uuid
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from miniatures import said
from sklearn.ensemble import ExtraTreesClassifier
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import fairens
from fairens import InputError, load_members
from fairens.training import TrainingError

X = torch.tensor(np.random.default_rng(0).normal(size=(200, 4)), dtype=torch.float32)
Y = (X[:, 0] > 0).long()
SPLIT = np.array(["train", "test"] * 100)


@pytest.fixture(autouse=True)
def here(cache_root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(fit, X=X, **options):
    defaults = {"sensitive_features": list("aabb") * 50, "split": SPLIT, "members": 3}
    return fairens.train(fit, X, Y, **defaults | options)


def calls():
    return len(list(Path().glob("call-*")))


def snapshots(X, y, taken=copy.deepcopy, dropout=()):
    Path(f"call-{uuid.uuid4().hex}").write_text("")
    network, found = nn.Sequential(*dropout, nn.Linear(4, 2)), []
    for _ in range(3):
        network.zero_grad()
        nn.functional.cross_entropy(network(X), y).backward()
        for parameter in network.parameters():
            parameter.data -= parameter.grad
        found.append(taken(network))
    return found


def single(X, y):
    return snapshots(X, y)[-1]


def softmax(model):
    return model.eval()(X[1::2]).softmax(dim=1).detach().numpy()


def test_a_list_is_one_runs_members_from_one_call(in_process):
    in_process()
    found = train(snapshots, runs=2)
    np.testing.assert_array_equal(train(snapshots, runs=2).probabilities, found.probabilities)
    assert calls() == 2
    for run in range(2):
        torch.manual_seed(10_000 * run)
        expected = [softmax(model) for model in snapshots(X[::2], Y[::2])]
        np.testing.assert_allclose(found.probabilities[run], expected, atol=1e-6)


def test_a_list_comes_from_the_runs_first_seed(cache_root):
    def fit(X, y, seed):
        return ExtraTreesClassifier(3, max_depth=2, random_state=seed).fit(X, y).estimators_

    expected = [[t.predict_proba(X[1::2]) for t in fit(X[::2], Y[::2], s)] for s in (0, 10_000)]
    np.testing.assert_allclose(train(fit, runs=2).probabilities, expected, atol=1e-6)
    next(cache_root.rglob("run1-member2.*")).unlink()
    np.testing.assert_allclose(train(fit, runs=2).probabilities, expected, atol=1e-6)


@pytest.mark.parametrize("members", [2, 4, [0, 1, 3]])
def test_a_list_of_another_length_is_refused_and_its_work_is_kept(members, in_process):
    in_process()
    for _ in range(2):
        with pytest.raises(InputError, match=r"list of 3 members.*members=3"):
            train(snapshots, members=members)
    assert train(snapshots, members=3).n_members == 3 and calls() == 1


@pytest.mark.parametrize(
    ("fit", "cause"),
    [
        (partial(snapshots, taken=lambda network: network), "copy.deepcopy"),
        (partial(snapshots, taken=copy.copy), "copy.deepcopy"),
        (
            lambda X, y: [nn.Sequential(nn.Dropout(), last) for last in [single(X, y)] * 3],
            "eval mode",
        ),
    ],
)
def test_identical_members_of_a_list_are_noted_with_the_cause(fit, cause, recwarn):
    train(fit)
    assert cause in said(recwarn)


def test_snapshots_and_dropout_passes_made_as_the_notes_say_differ(recwarn):
    def passes(X, y):
        network = snapshots(X, y, dropout=[nn.Dropout()])[-1]
        return [SimpleNamespace(predict_proba=lambda X: network.train()(X).softmax(dim=1))] * 3

    for fit in (passes, snapshots):
        assert len(np.unique(train(fit).probabilities[0], axis=0)) == 3
    assert not said(recwarn)


@pytest.mark.filterwarnings("ignore::fairens.Note")
@pytest.mark.parametrize(
    "fit",
    [single, snapshots, lambda X, y, lock=threading.Lock(): snapshots(X, y)],  # noqa: B008
)
def test_kept_members_give_the_predictions_whether_or_not_they_were_cached(fit):
    first = train(fit, runs=2)
    found = train(fit, runs=2, keep="models")
    np.testing.assert_array_equal(found.probabilities, first.probabilities)
    again = [[softmax(model) for model in run] for run in load_members("models")]
    np.testing.assert_allclose(again, found.probabilities, atol=1e-6)


def test_a_folder_is_filled_once_and_follows_the_last_call(cache_root):
    train(single, keep="models")
    train(single, keep="models", members=[2, 0])
    assert calls() == 3 and len(load_members("models")[0]) == 2
    next(Path("models").glob("run0-member1*")).unlink()
    train(single, keep="models")
    assert calls() == 4
    other = train(single, X * 2, keep="models")
    expected = load_members("models")[0][1](2 * X[1::2]).softmax(dim=1).detach()
    np.testing.assert_allclose(other.probabilities[0, 1], expected, atol=1e-6)
    assert all(set(np.load(p)) == {"header", "probabilities"} for p in cache_root.rglob("*.npz"))


def test_a_kept_class_loads_elsewhere_and_leaves_the_callers_own_alone():
    scale = [1]

    class Scaled(nn.Linear):
        def forward(self, X):
            return super().forward(X) * scale[0]

    found, forward = train(lambda X, y: Scaled(4, 2), members=1, keep="models"), Scaled.forward
    [[model]] = load_members("models")
    assert isinstance(model, Scaled) and Scaled.forward is forward
    code = f"""import torch; from fairens import load_members
print(load_members("models")[0][0](torch.tensor({X[1].tolist()})).softmax(0).tolist())"""
    printed = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    np.testing.assert_allclose(printed, found.probabilities[0, 0, 0], atol=1e-6)


def test_mistakes_with_folders_and_lists_are_named():
    Path("file").touch()
    with pytest.raises(InputError, match="keep must be a folder"):
        train(single, keep="file")
    with pytest.raises(InputError, match="Cannot load the members in absent"):
        load_members("absent")
    assert calls() == 0
    with pytest.raises(TrainingError, match="an empty list"):
        train(lambda X, y: [])


class Named(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, left, right):
        return SimpleNamespace(logits=self.network(torch.cat([left, right], dim=1)))


class Whole(Named):
    def forward(self, batch):
        return vars(super().forward(**batch))


class Items(torch.utils.data.Dataset):
    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        return {"left": X[row, :1], "right": X[row, 1:], "labels": Y[row]}


def from_mapping(X, y, kind=Named):
    return kind(single(torch.cat([X["left"], X["right"]], dim=1), y))


def everything(rows):
    return next(iter(DataLoader(rows, len(rows), generator=torch.Generator())))


@pytest.mark.parametrize(
    ("fit", "inputs"),
    [
        (from_mapping, {"left": X[:, :1], "right": X[:, 1:]}),
        (partial(from_mapping, kind=Whole), {"left": X[:, :1], "right": X[:, 1:]}),
        (lambda rows, y: single(*everything(rows)), TensorDataset(X, Y)),
        (lambda rows, y: from_mapping(everything(rows), y), Items()),
    ],
)
def test_a_mapping_or_a_dataset_gives_what_the_plain_tensor_gives(fit, inputs, recwarn):
    found = train(fit, inputs)
    np.testing.assert_allclose(found.probabilities, train(single).probabilities, atol=1e-6)
    assert not said(recwarn)


def test_a_hub_counts_as_a_library_but_a_models_own_folder_is_watched(recwarn, in_process):
    in_process()  # or a worker would import transformers too
    transformers = pytest.importorskip("transformers")
    name = "sentence-transformers/all-MiniLM-L6-v2"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    except OSError:
        pytest.skip("the Hugging Face hub cannot be reached")
    tokens = tokenizer([["dull", "a good film"][y] for y in Y], padding=True, return_tensors="pt")

    def fit(X, y, name=name):
        kind = transformers.AutoModelForSequenceClassification
        return kind.from_pretrained(name, num_hidden_layers=1)

    found = train(fit, tokens, members=1, keep="models")
    train(fit, tokens, members=1, keep="models")
    assert Path("progress.txt").read_text().count("training") == 1 and not said(recwarn)
    [[model]] = load_members("models")
    expected = model(**tokens).logits[1::2].softmax(dim=1).detach()
    np.testing.assert_allclose(found.probabilities[0, 0], expected, atol=1e-4)
    for _ in range(2):
        model.classifier.bias.data[0] += 1
        expected = model(**tokens).logits[1::2].softmax(dim=1).detach()
        model.save_pretrained("tuned")
        found = train(partial(fit, name="tuned"), tokens, members=1)
        np.testing.assert_allclose(found.probabilities[0, 0], expected, atol=1e-4)
