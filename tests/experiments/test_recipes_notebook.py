"""Notebook 10b: the frozen network, and the pretrained study in miniature."""

import sys

import miniatures
import numpy as np
import pages
import pandas as pd
import pytest
import torch

from fairens import InputError
from fairens.datasets import published
from fairens.training import pretrained

BACKBONE = "timm/resnet18.a1_in1k"
PIXELS = np.random.default_rng(0).integers(256, size=(5, 64, 64, 3), dtype=np.uint8)


def test_the_frozen_part_and_the_last_block_make_up_the_network(resnet):
    mean, std = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])  # ImageNet's
    images = torch.tensor((PIXELS / 255 - mean) / std).float().permute(0, 3, 1, 2)
    fresh, cached = (pretrained.freeze(BACKBONE, PIXELS) for _ in range(2))
    with torch.no_grad():
        expected = resnet(images)
        for block, activations, features, _ in (fresh, cached):
            np.testing.assert_allclose(features, expected, atol=1e-4)
            rest = block(torch.tensor(activations)).mean(dim=(2, 3))
            np.testing.assert_allclose(rest, expected, atol=1e-4)
    assert (
        fresh.folder == cached.folder != pretrained.freeze(BACKBONE, PIXELS[[1, 0, 2, 3, 4]]).folder
    )


def test_without_timm_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(InputError, match="pip install timm"):
        pretrained.freeze(BACKBONE, PIXELS)


def test_the_pretrained_study_runs_in_miniature(resnet, root, tmp_path, monkeypatch):
    miniatures.ham10000(tmp_path / "data/ham10000", lesions=490)
    shades = np.random.default_rng(0).integers(256, size=(96, 3)).tolist()
    faces = [miniatures.picture(tuple(shade)) for shade in shades]
    named = dict(zip(miniatures.utkface_files(), faces, strict=True))
    miniatures.write(tmp_path / "data/utkface", named)
    monkeypatch.setenv("FAIRENS_DATA", str(tmp_path / "data"))
    script = root / "notebooks/10b_pretrained_networks.py"
    pages.run(script, tmp_path / "figures", backbone=BACKBONE, image_size=32)

    tables = {path.stem: pd.read_csv(path) for path in tmp_path.glob("figures/pretrained/*.csv")}
    for name in ("setting", "adapted", "diagnoses"):
        stored = published.stored("pretrained", name)
        assert (tables[name].shape, list(tables[name])) == (stored.shape, list(stored))
    # A lesion's colour gives away its diagnosis, so rows that met the wrong images would show.
    accuracy = tables["adapted"].query("problem == 'seven diagnoses' and metric == 'accuracy'")
    assert accuracy["result"].max() > 0.5
