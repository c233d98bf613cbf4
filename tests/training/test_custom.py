"""``fairens.train``: the forms that it takes, its seeds, and how it fails."""

import functools
import random
import threading
from pathlib import Path
from random import random as draw

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import nn

import fairens
from fairens import InputError
from fairens.training import TrainingError

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(120, 4)).astype(np.float32)
Y = (X[:, 0] > 0).astype(int)
GROUPS = RANDOM.choice(["north", "south"], 120)
SPLIT = np.array(["train", "test", "train", "validation"] * 30)

pytestmark = pytest.mark.usefixtures("cache_root")


def train(fit, X=X, y=Y, **options):
    return fairens.train(
        fit, X, y, **{"sensitive_features": GROUPS, "split": SPLIT, "members": 2, **options}
    )


def network(X, y, outputs=2):
    X, y = torch.as_tensor(np.array(X, np.float32)), torch.as_tensor(y)
    model = nn.Sequential(nn.Flatten(), nn.Dropout(0.1), nn.Linear(X[0].numel(), outputs))
    for _ in range(30):
        gradients = torch.autograd.grad(
            nn.functional.cross_entropy(model(X), y), model.parameters()
        )
        for parameter, gradient in zip(model.parameters(), gradients, strict=True):
            parameter.data -= gradient
    return model


def linear(X, y, before=()):
    return make_pipeline(*before, SGDClassifier("log_loss", alpha=0.01)).fit(X, y)


class Constant:
    def __init__(self, *row):
        self.row = row

    def predict_proba(self, X):
        return np.tile(self.row, (len(X), 1))


def stored(root):
    return {path.name: path.stat().st_mtime_ns for path in root.rglob("*.npz")}


def test_a_member_is_what_a_plain_seeded_call_gives():
    found = train(network, runs=2)
    for run, member in np.ndindex(2, 2):
        torch.manual_seed(10_000 * run + member)
        model = network(X[SPLIT == "train"], Y[SPLIT == "train"]).eval()
        expected = model(torch.tensor(X[SPLIT != "train"])).softmax(dim=1).detach()
        np.testing.assert_allclose(found.probabilities[run, member], expected, atol=1e-5)
    assert found.labels.tolist() == Y[SPLIT != "train"].tolist()
    assert found.attributes["group"].tolist() == GROUPS[SPLIT != "train"].tolist()
    assert list(found.split) == ["test", "validation"] * 30


def test_a_fit_may_load_its_batches_in_processes_of_its_own():
    def fit(X, y):
        rows = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(y))
        return network(*next(iter(torch.utils.data.DataLoader(rows, len(X), num_workers=1))))

    found = train(fit)
    assert (found.probabilities.argmax(axis=3) == found.labels).mean() > 0.85


WORDS = np.where(Y, "good", "bad")
ONE_HOT = make_column_transformer((OneHotEncoder(), ["word"]), remainder="passthrough")
FORMS = {
    "tensor": (network, torch.tensor(X, dtype=torch.float64)),
    "images": (network, torch.tensor(X).reshape(-1, 1, 2, 2)),
    "numeric table": (network, pd.DataFrame(X).assign(flag=Y == 1)),
    "mixed table": (functools.partial(linear, before=[ONE_HOT]), pd.DataFrame({"word": WORDS})),
    "texts": (functools.partial(linear, before=[CountVectorizer()]), [f"so {w}" for w in WORDS]),
    "sparse": (linear, sparse.coo_matrix(X)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_input_is_learnt(form):
    found = train(*FORMS[form])
    assert (found.probabilities.argmax(axis=3) == found.labels).mean() > 0.85


def test_names_classes_and_groups_come_from_a_table():
    size = pd.cut(X[:, 0], [-9, -0.5, 0.5, 9], labels=["small", "medium", "large"])
    table = pd.DataFrame({"size": size, "region": GROUPS, "old": X[:, 1] > 0})
    found = train(
        functools.partial(network, outputs=3),
        y=table["size"],
        sensitive_features=table[["region", "old"]],
        split=None,
    )
    assert (found.target, found.classes) == ("size", ("small", "medium", "large"))
    assert list(found.attributes) == ["region", "old"] and found.test_sets == ["test"]
    assert abs(len(found.labels) - 0.4 * 120) <= 2
    assert (found.ensemble().argmax(axis=2) == found.labels).mean() > 0.7


def test_the_positive_class_is_obvious_chosen_or_asked_for():
    assert train(linear, y=np.where(Y, "NO", "yes")).classes == ("NO", "yes")
    for y in (WORDS, pd.Series(WORDS, dtype="category")):
        with pytest.raises(InputError, match=r"Which of 'bad', 'good'.*pos_label="):
            train(linear, y=y)
    predictions = train(linear, y=WORDS, pos_label="bad")
    assert predictions.classes == ("good", "bad")
    assert (predictions.ensemble().argmax(axis=2) == predictions.labels).mean() > 0.85
    assert train(linear, y=pd.Categorical(WORDS, ["good", "bad"])).classes == ("good", "bad")
    assert train(linear, y=pd.Categorical(WORDS, ordered=True)).classes == ("bad", "good")


def test_fit_gets_its_groups_and_seed_and_a_tensor_for_a_tensor():
    def fit(X, y, sensitive_features, seed):
        share = y[sensitive_features == "north"].float().mean().item() / (1 + seed)
        return Constant(1 - share, share)

    share = Y[(SPLIT == "train") & (GROUPS == "north")].mean()
    found = train(fit, y=torch.tensor(Y), members=[0, 3])
    np.testing.assert_allclose(found.probabilities[0, :, 0, 1], [share, share / 4], rtol=1e-6)


def test_a_member_that_missed_a_class_gives_it_no_probability():
    found = train(
        lambda X, y: DummyClassifier().fit(X[y > 0], y[y > 0]), y=np.arange(120) % 3, members=1
    )
    np.testing.assert_allclose(found.probabilities[0, 0, 0], [0, 0.5, 0.5])


def test_the_numbers_depend_on_neither_the_workers_nor_what_they_did_before(tmp_path, monkeypatch):
    calls = []

    class Memory:
        pass

    def fit(X, y):
        calls.extend([1] * (1 + hasattr(Memory, "used")))
        Memory.used = True
        X += 1
        word = next(iter({f"word {n}" for n in range(99)}))
        chance = draw() * random.random() * np.random.rand() * torch.rand(1).item()
        share = chance / (len(calls) + abs(X[0, 0]) + int(word[5:]))
        torch.set_default_dtype(torch.float64)
        return Constant(1 - share, share)

    two = train(fit, members=5).probabilities
    monkeypatch.setenv("FAIRENS_CACHE", str(tmp_path / "other"))
    monkeypatch.setenv("FAIRENS_WORKERS", "1")
    np.testing.assert_array_equal(train(fit, members=[4, 3, 2, 1, 0]).probabilities, two[:, ::-1])
    assert len(np.unique(two[..., 1])) == 5


def test_more_members_train_only_the_new_ones_and_nothing_is_pickled(cache_root):
    two, before = train(network), stored(cache_root)
    three, after = train(network, members=3), stored(cache_root)
    assert len(after) == 3 and before.items() < after.items()
    np.testing.assert_array_equal(three.probabilities[:, :2], two.probabilities)
    for path in cache_root.rglob("*.npz"):
        with np.load(path, allow_pickle=False) as archive:
            assert set(dict(archive)) == {"header", "probabilities"}


def test_an_error_shows_the_users_lines_and_finished_members_are_kept(cache_root, tmp_path):
    def fit(X, y, seed):
        if seed == 2:
            Path(tmp_path, "needed.txt").read_text()
        return linear(X, y)

    with pytest.raises(TrainingError, match="run 0, member 2") as failure:
        train(fit, members=3)
    text = str(failure.value)
    assert 'Path(tmp_path, "needed.txt").read_text()' in text and "FileNotFoundError" in text
    assert "joblib" not in text and "member.py" not in text
    before = stored(cache_root)
    (tmp_path / "needed.txt").touch()
    train(fit, members=3)
    assert len(before) == 2 and before.items() < stored(cache_root).items()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (None, "nothing is no model"),
        (Constant(np.nan, 0.5), "NaN or infinite in 60 of 60 rows"),
        (Constant(0.2, 0.3, 0.5), r"shape \(60, 3\), but 60 rows and 2 classes"),
        (Constant(3, 4), "do not add up to 1"),
        (nn.Linear(4, 3), r"outputs have the shape \(60, 3\)"),
        (nn.Sequential(nn.Linear(4, 2), nn.Threshold(9, np.nan)), "outputs are NaN"),
        (nn.LSTM(4, 2), "gave a tuple"),
    ],
)
def test_a_bad_output_names_the_member_and_is_not_stored(cache_root, model, message):
    with pytest.raises(TrainingError, match=f"run 0, member 1: .*{message}"):
        train(lambda X, y, seed: model if seed else Constant(0.5, 0.5))
    assert len(stored(cache_root)) == 1


def test_what_cannot_be_tracked_is_trained_afresh_with_the_reason(cache_root):
    guard = threading.Lock()

    def fit(X, y):
        with guard:
            return network(X, y)

    state = torch.get_rng_state()
    with pytest.warns(fairens.Note, match="gets from `guard`"):
        found = train(fit)
    assert not stored(cache_root) and torch.equal(state, torch.get_rng_state())
    np.testing.assert_array_equal(found.probabilities, train(network).probabilities)


def test_a_generator_that_every_member_would_copy_is_noted():
    shared = np.random.default_rng(1)
    with pytest.warns(fairens.Note, match="generator in `shared`"):
        train(lambda X, y: linear(X + shared.normal(size=X.shape), y))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"fit": "network"}, "fit must be a function"),
        ({"fit": lambda X, y, epochs: None}, "functools.partial"),
        ({"X": X[1:]}, "X has 119"),
        ({"X": iter(X)}, "X must be"),
        ({"y": X[:, 0]}, "two or more classes"),
        ({"y": np.where(SPLIT == "train", Y, 2)}, "No training row has the class 2"),
        ({"y": np.where(Y, 1, np.nan)}, "y is missing in row"),
        ({"X": pd.DataFrame(X)[::-1], "y": pd.Series(Y)}, "different pandas indexes"),
        ({"sensitive_features": X[:, 1]}, "has 120. Split a number"),
        ({"sensitive_features": np.arange(120) % 40 + 18}, "has 40. Split a number"),
        ({"split": SPLIT == "train"}, "some rows called 'train'"),
        ({"members": 0}, "members must be"),
    ],
)
def test_mistakes_are_named_before_any_training(cache_root, arguments, message):
    with pytest.raises(InputError, match=message):
        train(**{"fit": network, **arguments})
    assert not cache_root.exists()


def test_the_manuals_example_runs(root):
    page = (root / "docs" / "training.md").read_text("utf-8")
    namespace = {"__name__": "__main__"}
    exec(page.split("```python\n")[1].split("```")[0], namespace)
    assert namespace["predictions"].n_members == 3
