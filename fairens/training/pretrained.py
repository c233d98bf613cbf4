"""The frozen part of one of timm's networks, run once. Notebook 10 trains what comes after it."""

from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from fairens import cache
from fairens.errors import InputError
from fairens.paths import cache_dir

REVISION = 2  # raise it whenever `_through` gives other numbers


class Frozen(NamedTuple):
    """A network's last block, and for each image what goes into it and what comes out, pooled.

    ``folder`` is a place in the cache for models that are trained on these.
    """

    block: nn.Module
    activations: np.ndarray
    features: np.ndarray
    folder: Path


def freeze(backbone: str, pixels: np.ndarray) -> Frozen:
    """Pass images, as uint8 (row, height, width, 3), through a convolutional network of timm's.

    Its weights come from the Hugging Face hub, and the result is cached.
    """
    try:
        import timm
    except ImportError:
        raise InputError("Pretrained networks need timm: run `pip install timm`.") from None

    model: Any = timm.create_model(backbone.removeprefix("timm/"), pretrained=True).eval()
    stage = model.get_submodule(model.feature_info[-1]["module"])
    block = stage[-1] if isinstance(stage, nn.Sequential) else stage
    weights = [tensor.numpy() for tensor in model.state_dict().values()]
    key = joblib.hash([REVISION, backbone, weights, np.asarray(pixels)])
    path = cache_dir() / "frozen" / f"{key}.npz"
    if not (record := cache.read(path)):
        record = cache.Record(_through(model, block, pixels), {})
        with cache.room(path.parent, sum(array.nbytes for array in record.arrays.values())):
            cache.write(path, record)
    return Frozen(block, **record.arrays, folder=path.with_suffix(""))


@torch.no_grad()
def _through(model: Any, block: nn.Module, pixels: np.ndarray) -> dict[str, np.ndarray]:
    from timm.layers import get_spatial_dim

    layout = getattr(model, "output_fmt", "NCHW")  # some networks put the channels last
    seen: dict[str, list[torch.Tensor]] = {"activations": [], "features": []}

    def watch(_: nn.Module, given: tuple[torch.Tensor], result: torch.Tensor) -> None:
        if result.ndim != 4:
            raise InputError(f"{type(model).__name__} is not a convolutional network.")
        seen["activations"].append(given[0].contiguous())
        seen["features"].append(result.mean(dim=get_spatial_dim(layout)))

    mean, std = (torch.tensor(model.pretrained_cfg[name]) for name in ("mean", "std"))
    with block.register_forward_hook(watch):
        for batch in tqdm(torch.tensor(pixels).split(64), "Images", leave=False, disable=None):
            model(((batch / 255 - mean) / std).permute(0, 3, 1, 2))
    return {name: torch.cat(parts).numpy() for name, parts in seen.items()}
