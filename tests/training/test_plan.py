"""Keys, partners, stored files and slices: the parts that need no torch."""

import json
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairens import cache
from fairens.errors import InputError
from fairens.training import selection
from fairens.training.plan import Examples, Network, Recipe, Seed

RECORD = cache.Record({"weights": np.arange(6.0).reshape(2, 3)}, {"epochs": 3})


def other(value):
    if value in ("adam", "constant"):
        return {"adam": "sgd", "constant": "one_cycle"}[value]
    return not value if isinstance(value, bool) else value * 2 or ((4, 2, 2),)


def test_all_that_determines_the_weights_changes_the_key(toy):
    plan = toy(keep_best=True)
    changed = [replace(plan, classes=3), replace(plan, validation=plan.tests[0])]
    for part, kind in [("recipe", Recipe), ("network", Network)]:
        settings = getattr(plan, part)
        for field in fields(kind):
            edit = {field.name: other(getattr(settings, field.name))}
            changed.append(replace(plan, **{part: replace(settings, **edit)}))
    for edit in [
        {"fingerprint": "other pixels"},
        {"rows": plan.training.rows + 1},
        {"labels": 1 - plan.training.labels},
        {"partnered": np.ones(256, bool)},
    ]:
        changed.append(replace(plan, training=replace(plan.training, **edit)))
    assert len({plan.key, *(each.key for each in changed)}) == len(changed) + 1


def test_names_paths_and_test_sets_leave_the_key_alone(toy):
    plan = toy()
    moved = replace(plan.training, path=Path("elsewhere"), rows=np.arange(256, dtype=np.int32))
    assert replace(plan, name="renamed", tests=(), training=moved).key == plan.key


@given(st.lists(st.tuples(st.integers(0, 1), st.booleans())), st.integers(0, 99))
def test_a_partner_is_another_image_of_the_same_class_and_split(more, member):
    labels, partnered = np.transpose([(0, 1), (0, 1), (1, 0), (1, 1), *more])
    rows, partnered = 10 + 3 * np.arange(len(labels)), partnered.astype(bool)
    examples = Examples(Path(), "", rows, labels, partnered)
    upper, lower = examples.sources(Seed(0, member).stream("partners")).T
    assert upper.tolist() == rows.tolist()
    assert (upper != lower).tolist() == partnered.tolist()
    assert [labels[rows == row].item() for row in lower] == labels.tolist()


def test_no_damage_to_a_file_yields_other_numbers(tmp_path):
    path = tmp_path / "member.npz"
    cache.write(path, RECORD)
    sound = path.read_bytes()
    assert cache.read(path).notes == RECORD.notes
    for position in range(0, len(sound), 3):
        path.write_bytes(sound[:position])
        assert cache.read(path) is None
        path.write_bytes(sound[:position] + bytes([sound[position] ^ 1]) + sound[position + 1 :])
        if record := cache.read(path):  # the byte was of no consequence, such as a time stamp
            np.testing.assert_equal((record.arrays, record.notes), (RECORD.arrays, RECORD.notes))


def test_a_file_of_another_member_or_format_is_not_used(tmp_path, monkeypatch):
    first, second = tmp_path / "first.npz", tmp_path / "second.npz"
    cache.write(first, RECORD)
    with np.load(first, allow_pickle=False) as stored:
        assert json.loads(stored["header"].item())["format"] == 1
    second.write_bytes(first.read_bytes())
    assert cache.read(second) is None
    monkeypatch.setattr(cache, "FORMAT", 2)
    assert cache.read(first) is None


def test_runs_and_members_are_counts_or_lists():
    assert selection.seeds([4], 2) == [[Seed(4, 0), Seed(4, 1)]]
    assert selection.seeds(np.int64(2), [7]) == [[Seed(0, 7)], [Seed(1, 7)]]


@pytest.mark.parametrize("runs", [0, -1, 2.5, True, "five", [1, 1], [-1], [0.5]])
def test_other_runs_are_refused(runs):
    with pytest.raises(InputError, match=r"^runs "):
        selection.seeds(runs, 10)


def test_names_are_picked_in_any_case_and_order():
    known = ["ResNet50", "ResNet18", "ResNet34"]
    assert selection.pick("network", "resnet34, RESNET50,", known) == ["ResNet50", "ResNet34"]
    assert selection.pick("network", None, known) == known
    with pytest.raises(InputError, match=r"no network 'resnet81'\. Did you mean 'ResNet18'"):
        selection.pick("network", ["resnet81"], known)


def test_another_seed_gives_other_runs():
    assert selection.seeds(2, 1, seed=3) == [[Seed(3000, 0)], [Seed(3001, 0)]]


@pytest.mark.parametrize(
    ("setting", "choices"),
    [({"optimiser": "adamw"}, "'adam', 'muon', 'sgd'"), ({"schedule": "cosine"}, "'one_cycle'")],
)
def test_a_recipe_refuses_what_it_cannot_do(setting, choices):
    with pytest.raises(InputError, match=choices):
        Recipe(1, **setting)
