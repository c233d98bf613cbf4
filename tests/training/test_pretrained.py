import numpy as np
import pytest
import torch

from fairens.training import pretrained


def test_a_network_with_its_channels_last_gives_a_feature_for_each_channel(cache_root, monkeypatch):
    timm = pytest.importorskip("timm")
    model = timm.create_model("mambaout_femto").eval()
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: model)
    pixels = np.random.default_rng(0).integers(0, 255, (4, 64, 64, 3), dtype=np.uint8)
    block, activations, features, _ = pretrained.freeze("mambaout_femto", pixels)
    assert features.shape == (4, model.num_features)
    with torch.no_grad():
        pooled = block(torch.tensor(activations)).mean(dim=(1, 2))
    np.testing.assert_allclose(features, pooled, atol=1e-5)
