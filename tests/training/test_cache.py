"""Stored files and slices: the parts that need no torch."""

import json

import numpy as np
import pytest

from fairens import cache, studies
from fairens.api.train import _seeds
from fairens.errors import InputError
from fairens.training import Seed

RECORD = cache.Record({"weights": np.arange(6.0).reshape(2, 3)}, {"epochs": 3})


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
    assert _seeds([4], 2, 0) == [[Seed(4, 0), Seed(4, 1)]]
    assert _seeds(np.int64(2), [7], 0) == [[Seed(0, 7)], [Seed(1, 7)]]


@pytest.mark.parametrize("runs", [0, -1, 2.5, True, "five", [1, 1], [-1], [0.5]])
def test_other_runs_are_refused(runs):
    with pytest.raises(InputError, match=r"^runs "):
        _seeds(runs, 10, 0)


def test_names_are_picked_in_any_case_and_order():
    known = ["ResNet50", "ResNet18", "ResNet34"]
    assert studies.pick("network", "resnet34, RESNET50,", known) == ["ResNet50", "ResNet34"]
    assert studies.pick("network", None, known) == known
    with pytest.raises(InputError, match=r"no network 'resnet81'\. Did you mean 'ResNet18'"):
        studies.pick("network", ["resnet81"], known)


def test_another_seed_gives_other_runs():
    assert _seeds(2, 1, seed=3) == [[Seed(3000, 0)], [Seed(3001, 0)]]
