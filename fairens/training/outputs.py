"""Asking a user's models for their predictions, and checking them."""

import inspect
import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from fairens.errors import InputError
from fairens.intake.values import as_array, check_aligned, in_pandas
from fairens.training import TrainingError
from fairens.training.member import Job

BATCH_SIZE = 1024
SMALL_BATCH_SIZE = 64  # for a mapping or a Dataset, which usually feed a large network
_LABELS = ("labels", "label")


@torch.no_grad()
def probabilities(model: Any, job: Job, doubts: list[str]) -> np.ndarray:
    """One model's predictions of the job's unseen rows. Any doubt about them joins the list."""
    if isinstance(model, nn.Module):
        model.eval()
    if isinstance(job.X, Dataset) and _has_other_labels(job):
        doubts.append(
            "The Dataset's own labels are not the class positions that fit gets as y, but the "
            "model's outputs were read in that order. Train on y, or change pos_label."
        )
    if hasattr(model, "predict_proba"):
        return _from_estimator(model, job, doubts).astype(np.float32)
    if isinstance(model, nn.Module):
        return _from_module(model, job, doubts).astype(np.float32)
    raise BadOutputError(
        f"fit returned {'nothing' if model is None else type(model).__name__}, and not a torch "
        "module, a model with predict_proba, or a list of those"
    )


@torch.no_grad()
def of_modules(runs: list[list[nn.Module]], X: Any) -> tuple[np.ndarray, bool]:
    """For an audit: outputs by (run, member, row, class), and whether they are logits."""
    rows, found = len(check_aligned(X=X)), []
    for number, module in enumerate(itertools.chain(*runs)):
        modes = {part: part.training for part in module.modules()}
        try:
            found.append(_outputs(module.eval(), X, rows).reshape(rows, -1))
        except (BadOutputError, RuntimeError, TypeError) as error:
            raise InputError(f"Module {number} cannot predict X: {error}") from error
        finally:
            for part, mode in modes.items():
                part.training = mode
    kinds = [(each.shape, _are_probabilities(each)) for each in found]
    if others := [number for number, kind in enumerate(kinds) if kind != kinds[0]]:
        raise InputError(
            f"Modules 0 and {others[0]} differ in their number of outputs, or one alone ends in a "
            "softmax or sigmoid."
        )
    return torch.stack(found).unflatten(0, (len(runs), -1)).numpy(), not kinds[0][1]


def why_alike(models: list[Any], predictions: list[np.ndarray]) -> list[str]:
    """A doubt, with its cause, if some members of one list predict exactly alike."""
    alike = defaultdict(list)
    for model, each in zip(models, predictions, strict=True):
        alike[each.tobytes()].append(model)
    first, *others = max(alike.values(), key=len)
    if not others:
        return []
    causes = []
    if any(other is first for other in others):
        causes.append("They are one object: for snapshots, list a copy.deepcopy of each.")
    layers = first.modules() if isinstance(first, nn.Module) else ()
    if any("Dropout" in type(layer).__name__ for layer in layers):
        causes.append(
            "A module predicts in eval mode, which turns dropout off: for dropout passes, list "
            "objects whose predict_proba turns it on."
        )
    cause = " ".join(causes) or (
        "Do they share their weights, as after copy.copy, or was nothing learnt between them?"
    )
    return [f"Some members in the list that fit returned give the same predictions. {cause}"]


def _from_estimator(model: Any, job: Job, doubts: list[str]) -> np.ndarray:
    scores = as_array(model.predict_proba(job.unseen)).astype(float)
    rows, classes = job.shape
    known = list(getattr(model, "classes_", range(classes)))
    if not set(known) <= set(range(classes)):
        doubts.append(
            "The model's classes_ are not the class positions that fit was given. Its columns "
            "were taken to be in their order."
        )
    elif scores.shape == (rows, len(known)):  # a member that resamples may have missed a class
        given, scores = scores, np.zeros(job.shape)
        scores[:, np.array(known, dtype=int)] = given
    _check(scores, job.shape, "probabilities")
    if scores.min() < -1e-6 or not np.allclose(scores.sum(axis=1), 1, atol=0.01):
        raise BadOutputError("predict_proba gave rows that are negative, or do not add up to 1")
    return scores.clip(0, 1)


def _from_module(module: nn.Module, job: Job, doubts: list[str]) -> np.ndarray:
    rows, classes = job.shape
    logits = _outputs(module, job.unseen, rows)
    is_single = classes == 2 and logits.shape in ((rows,), (rows, 1))
    if is_single:  # the positive class's logit alone
        logits = torch.column_stack([logits.new_zeros(rows), logits])
    _check(logits.numpy(), job.shape, "logits")
    if _are_probabilities(logits[:, int(is_single) :]):
        doubts.append(
            "The module's outputs look like probabilities, but were read as logits. Leave out "
            "any final softmax or sigmoid."
        )
    return logits.softmax(dim=1).numpy()


def _outputs(module: nn.Module, X: Any, rows: int) -> Tensor:
    outputs = [_logits(module, batch) for batch in _batches(X, rows)]
    if not isinstance(outputs[0], Tensor):
        raise BadOutputError(f"it gave a {type(outputs[0]).__name__}, not a tensor of logits")
    return torch.cat([torch.atleast_1d(output) for output in outputs]).cpu().double()


def _are_probabilities(outputs: Tensor) -> bool:
    """Whether they look like the work of a final softmax or sigmoid. Classes are the last axis."""
    adds_up = outputs.shape[-1] == 1 or ((outputs.sum(dim=-1) - 1).abs() < 0.01).all()
    return bool(adds_up and outputs.min() >= 0 and outputs.max() <= 1)


def _batches(unseen: Any, rows: int) -> Iterable[Any]:
    """The inputs, without the labels that a Dataset's items may carry."""
    if isinstance(unseen, DataLoader):
        raise BadOutputError("a DataLoader may shuffle the rows, so give its .dataset")
    if isinstance(unseen, Dataset):
        return (_split_item(batch)[0] for batch in DataLoader(unseen, SMALL_BATCH_SIZE))
    if isinstance(unseen, Mapping):
        columns = {
            name: column if isinstance(column, Tensor) else np.asarray(column)
            for name, column in _split_item(unseen)[0].items()
        }
        return (
            {name: column[start : start + SMALL_BATCH_SIZE] for name, column in columns.items()}
            for start in range(0, rows, SMALL_BATCH_SIZE)
        )
    sliced = getattr(unseen, "iloc", unseen)
    return (sliced[start : start + BATCH_SIZE] for start in range(0, rows, BATCH_SIZE))


def _split_item(item: Any) -> tuple[Any, Any]:
    """The input and the label, or None, of a Dataset's item or of a batch of them."""
    if isinstance(item, Mapping):
        inputs = {name: value for name, value in item.items() if name not in _LABELS}
        return inputs, next((item[name] for name in _LABELS if name in item), None)
    if isinstance(item, list | tuple) and not isinstance(item[0], str):
        return item[0], item[1] if len(item) > 1 else None
    return item, None


def _has_other_labels(job: Job) -> bool:
    """Whether a few of a Dataset's items carry a whole number that is not their row's class."""
    for row in np.linspace(0, len(job.y) - 1, 20).astype(int).tolist():
        label = as_array(_split_item(job.X[row])[1])
        if label.size == 1 and label.dtype.kind in "biu" and label.item() != job.y[row]:
            return True
    return False


def _logits(module: nn.Module, batch: Any) -> Any:
    """A mapping goes in as keywords, as Hugging Face's models want, unless they do not fit."""
    if isinstance(batch, Mapping):
        inputs = {name: _as_input(value, module) for name, value in batch.items()}
        wanted = inspect.signature(module.forward).parameters
        by_name = any(name in inputs or p.kind is p.VAR_KEYWORD for name, p in wanted.items())
        output = module(**inputs) if by_name else module(inputs)
    else:
        output = module(_as_input(batch, module))
    return (
        output.get("logits", output)
        if isinstance(output, dict)
        else getattr(output, "logits", output)
    )


def _as_input(batch: Any, module: nn.Module) -> Any:
    """Numbers go in as a tensor like the module's weights. Texts and the like go in as they are."""
    batch = in_pandas(batch)
    if isinstance(batch, pd.DataFrame) and all(kind.kind in "biuf" for kind in batch.dtypes):
        batch = batch.to_numpy(float if batch.dtypes.nunique() > 1 else None)
    weights = next(module.parameters(), torch.zeros(0))
    if isinstance(batch, np.ndarray) and batch.dtype.kind in "biuf":
        batch = torch.tensor(batch)
        looks_up = any(
            isinstance(part, nn.Embedding | nn.EmbeddingBag) for part in module.modules()
        )
        if not looks_up and batch.dtype != torch.uint8:  # tokens and pixels stay whole numbers
            batch = batch.to(weights.dtype)
    if not isinstance(batch, Tensor):
        return batch
    return batch.to(weights.device, weights.dtype if batch.is_floating_point() else None)


class BadOutputError(TrainingError):
    """A member's output cannot be used."""


def _check(values: np.ndarray, shape: tuple[int, int], what: str) -> None:
    if values.shape != shape:
        raise BadOutputError(
            f"its {what} have the shape {values.shape}, but {shape[0]:,} rows and {shape[1]} "
            f"classes need {shape}"
        )
    if faulty := (~np.isfinite(values.max(axis=1))).sum():
        raise BadOutputError(
            f"its {what} are NaN or infinite in {faulty:,} of {shape[0]:,} rows. Look for such "
            "values in X, or lower the learning rate"
        )
