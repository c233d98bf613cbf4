"""Passing rows through a torch module, for `models`. Whoever made the module has imported torch."""

import inspect
import sys
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from fairens.errors import InputError
from fairens.intake import values

BATCH_SIZE = 1024
SMALL_BATCH_SIZE = 64  # for a mapping or a Dataset, which usually feed a large network
_LABELS = ("labels", "label")


def is_module(model: Any) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def is_dataset(X: Any) -> bool:
    return "torch" in sys.modules and isinstance(X, sys.modules["torch"].utils.data.Dataset)


def is_list(given: Any) -> bool:
    """Whether this holds models. A subclass of a list or a tuple may be one model."""
    return type(given) in (list, tuple) or type(given).__name__ == "ModuleList"


def count_rows(X: Any) -> int:
    return len(values.check_aligned(X=X))


@contextmanager
def evaluating(model: Any) -> Iterator[None]:
    """Have torch keep no gradients, and put a module in eval mode for a while."""
    if "torch" not in sys.modules:
        yield
        return
    modes = {part: part.training for part in model.modules()} if is_module(model) else {}
    try:
        if modes:
            model.eval()
        with sys.modules["torch"].no_grad():
            yield
    finally:
        for part, mode in modes.items():
            part.training = mode


def probabilities(module: Any, X: Any, logits: bool, lone: int) -> np.ndarray:
    """A module's logits or probabilities, as the latter. The arguments are `models.outputs`'."""
    import torch

    rows = count_rows(X)
    batches = [_forward(module, batch) for batch in _batches(X, rows)]
    if not torch.is_tensor(batches[0]):
        raise InputError(f"it gave a {type(batches[0]).__name__}, not a tensor of logits.")
    scores = torch.cat([torch.atleast_1d(batch) for batch in batches]).cpu().double()
    if len(scores) != rows or sum(size > 1 for size in scores.shape[1:]) > 1:
        raise InputError(
            f"it gave the shape {tuple(scores.shape)} for {rows:,} rows. A module must give one "
            f"row for each row of a batch, so give each member as a module of its own."
        )
    scores = scores.reshape(rows, -1)
    are_shares = not logits and scores.min() >= 0 and scores.max() <= 1
    if scores.shape[1] == 1:
        other = 1 - scores if are_shares else torch.zeros_like(scores)
        scores = torch.column_stack([other, scores] if lone else [scores, other])
    if are_shares and ((scores.sum(dim=1) - 1).abs() < 0.01).all():
        return (scores / scores.sum(dim=1, keepdim=True)).numpy()
    if are_shares and scores.max() - scores.min() > 0.9:
        raise InputError(
            "its outputs run from 0 to 1 and do not add up to 1, as after a sigmoid for each "
            "class. Leave out the final sigmoid."
        )
    return scores.softmax(dim=1).numpy()


def dataset_order(X: Any, true: pd.Series | None) -> list[Hashable]:
    """The classes in the order in which a Dataset's own items number them, if they do."""
    if true is None or not is_dataset(X):
        return []
    numbers: dict[Hashable, set[int]] = {name: set() for name in true.cat.categories}
    for name, seen in numbers.items():
        rows = np.flatnonzero(true == name)
        for row in rows[:: len(rows) // 10 + 1].tolist():
            label = values.as_array(_split_item(X[row])[1])
            seen.add(int(label.item()) if label.size == 1 and label.dtype.kind in "biuf" else -1)
    order = sorted(numbers, key=lambda name: min(numbers[name], default=-1))
    return order if all(numbers[name] == {n} for n, name in enumerate(order)) else []


def _batches(X: Any, rows: int) -> Iterable[Any]:
    """The inputs, without the labels that a Dataset's items may carry."""
    import torch

    if isinstance(X, torch.utils.data.DataLoader):
        raise InputError("a DataLoader may shuffle the rows, so give its .dataset.")
    if is_dataset(X):
        return (_split_item(batch)[0] for batch in torch.utils.data.DataLoader(X, SMALL_BATCH_SIZE))
    if isinstance(X, Mapping):
        columns = {
            name: column if torch.is_tensor(column) else np.asarray(column)
            for name, column in _split_item(X)[0].items()
        }
        return (
            {name: column[start : start + SMALL_BATCH_SIZE] for name, column in columns.items()}
            for start in range(0, rows, SMALL_BATCH_SIZE)
        )
    sliced = getattr(X, "iloc", X)
    return (sliced[start : start + BATCH_SIZE] for start in range(0, rows, BATCH_SIZE))


def _split_item(item: Any) -> tuple[Any, Any]:
    """The input and the label, or None, of a Dataset's item or of a batch of them."""
    if isinstance(item, Mapping):
        inputs = {name: value for name, value in item.items() if name not in _LABELS}
        return inputs, next((item[name] for name in _LABELS if name in item), None)
    if isinstance(item, list | tuple) and not isinstance(item[0], str):
        return item[0], item[1] if len(item) > 1 else None
    return item, None


def _forward(module: Any, batch: Any) -> Any:
    """A mapping goes in as keywords, as Hugging Face's models want, unless they do not fit."""
    if isinstance(batch, Mapping):
        inputs = {name: _as_input(value, module) for name, value in batch.items()}
        wanted = inspect.signature(module.forward).parameters
        by_name = any(name in inputs or p.kind is p.VAR_KEYWORD for name, p in wanted.items())
        output = module(**inputs) if by_name else module(inputs)
    else:
        output = module(_as_input(batch, module))
    if isinstance(output, dict):
        return output.get("logits", output)
    return getattr(output, "logits", output)


def _as_input(batch: Any, module: Any) -> Any:
    """Numbers go in as a tensor like the module's weights. Texts and the like go in as they are."""
    import torch

    batch = values.in_pandas(batch)
    if isinstance(batch, pd.DataFrame) and all(kind.kind in "biuf" for kind in batch.dtypes):
        batch = batch.to_numpy(float if batch.dtypes.nunique() > 1 else None)
    weights = next(module.parameters(), torch.zeros(0))
    if isinstance(batch, np.ndarray) and batch.dtype.kind in "biuf":
        batch = torch.tensor(batch)
        tables = torch.nn.Embedding | torch.nn.EmbeddingBag
        looks_up = any(isinstance(part, tables) for part in module.modules())
        if not looks_up and batch.dtype != torch.uint8:  # tokens and pixels stay whole numbers
            batch = batch.to(weights.dtype)
    if not torch.is_tensor(batch):
        return batch
    return batch.to(weights.device, weights.dtype if batch.is_floating_point() else None)
