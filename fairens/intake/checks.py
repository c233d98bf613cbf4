"""Four checks that refuse a result which looks misread, whatever the cause.

They run where a user's input is first read. Of `Predictions` that exist, an audit judges only the
decisions. Each check asks for evidence beyond noise, and ``as_is`` turns them all off.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from numbers import Real

import numpy as np
import pandas as pd

from fairens.core.names import NOT_AVAILABLE, name_key, value_key
from fairens.core.predictions import Predictions
from fairens.core.truth import Truth
from fairens.errors import InputError, listed, option, rows

MOST_CODES = 20  # a column with more different numbers than this may be a measurement
_FEW = 20  # rows, below which any pattern may be chance
_WORDS = (NOT_AVAILABLE - {"none"}) | {"unknown", "unk", "missing", "not stated", "refused"}
_CODES = [-1, -7, -8, -9, -88, -99, -100, -999, -9999, 99, 255, 998, 999, 9998, 9999, 99999, 999999]


def check(predictions: Predictions, as_is: bool = False, *, is_audit: bool = False) -> None:
    """Judge the members' scores. `check_labels` and `check_stacking` judge the rows."""
    if as_is:
        return
    most = 400_000 // predictions.probabilities[:, :, 0].size
    sample = predictions.take(independent_rows(len(predictions.labels), predictions.clusters, most))
    if not predictions.soft:  # or they are known to be one model's members
        check_members(sample)
    if predictions.has_labels:
        scores = sample.probabilities.mean(axis=(0, 1))
        check_chance(scores, sample.labels, sample.classes)
    if is_audit and _only_decision(sample) is not None:  # the sample nearly always settles it
        check_decisions(predictions)


def refusal(message: str) -> InputError:
    """The error of any check, which ends on the way past it."""
    return InputError(f"{message} If the input is meant as it is, give {option('as_is', True)}.")


def check_chance(scores: np.ndarray, labels: np.ndarray, classes: Sequence[Hashable]) -> None:
    """Refuse scores by (row, class) that rank some class's own rows below the others."""
    ranks, n = pd.DataFrame(scores).rank().to_numpy(), len(labels)
    for position in reversed(range(len(classes))):
        own = ranks[labels == position, position]
        if not (pairs := len(own) * (n - len(own))):
            continue
        auroc = (own.sum() - len(own) * (len(own) + 1) / 2) / pairs
        if auroc > 0.5 - max(4 * np.sqrt((n + 1) / (12 * pairs)), 0.05):
            continue
        if len(classes) > 2:
            cause = (
                f"Are the classes in another order? Name the columns by class, or give an audit "
                f"their order with {option('classes')}."
            )
        elif np.isin(scores, (0, 1)).all():
            cause = "A decision is the name of a class, so code the decisions as the labels are."
        else:
            cause = (
                f"If the scores are for {classes[0]!r}, give {option('pos_label', classes[0])}. "
                f"If they are in a column for each class, name the columns by class."
            )
        raise refusal(
            f"The model is worse than chance: its AUROC for {classes[position]!r} is {auroc:.2f}, "
            f"where guessing gives 0.5. {cause}"
        )


def check_decisions(predictions: Predictions) -> None:
    """Refuse one decision for all, under which every gap is 0 whatever the scores are."""
    if (only := _only_decision(predictions)) is None:
        return
    overlooked = (predictions.labels != only).sum() if predictions.has_labels else np.inf
    if len(predictions.labels) < 2 * _FEW or overlooked < _FEW / 2:
        return
    scores = predictions.probabilities[..., 1]
    raise refusal(
        f"{'Everybody' if only else 'Nobody'} is predicted {predictions.classes[1]!r}, so every "
        f"gap would be 0. The scores run from {scores.min():.3g} to {scores.max():.3g}, and "
        f"the threshold is {predictions.threshold:g}. If the model decides at another, as it may "
        f"for a rare class, give {option('threshold')}. If the scores were probabilities already, "
        f"take no sigmoid of them and leave out {option('logits', True)}. If they were "
        f"log-probabilities, give their exp."
    )


def check_members(predictions: Predictions) -> None:
    """Refuse a member that is constant or unlike the rest, as a stray column would be."""
    n, n_classes = predictions.probabilities.shape[2:]
    scores = predictions.probabilities.reshape(-1, n, n_classes).astype(float)
    if len(scores) < 2 or n < _FEW:
        return
    names = predictions.member_names or [f"member {m}" for m in range(len(scores))]
    is_hard = ((scores == 0) | (scores == 1)).all(axis=(1, 2))
    unusual = (scores != np.median(scores, axis=1, keepdims=True)).any(axis=2).sum(axis=1)
    # A voter may never happen on a rare class, so the others must often change their minds.
    others_vary = unusual.any() and np.median(unusual[unusual > 0]) >= (30 if is_hard.all() else 10)
    from_mean = np.abs(scores - scores.mean(axis=0)).max(axis=(1, 2))
    oddities = {
        "no answer in any row": ~scores.any(axis=(1, 2)),
        "the same value in every row": (unusual == 0) & others_vary,
        "the mean of the others": from_mean < np.median(from_mean) / 100,
        "another member's decisions, as 0 and 1": _repeats_decisions(predictions, is_hard),
    }
    if predictions.has_labels:
        skill, noise = _correlation(scores, np.eye(n_classes)[predictions.labels]), n**-0.5
        typical = np.median(skill)
        is_idle = (skill < 4 * noise) & (skill < typical / 2 - 4 * noise)
        are_rest_alike = is_idle.mean() < 0.4 and skill[~is_idle].min() > 0.7 * typical
        is_graded = np.array([len(np.unique(member[:, -1])) > _FEW for member in scores])
        is_backwards = skill < -max(5 * noise, 0.1)
        oddities["scores that run against the labels"] = is_backwards & ~is_backwards.all()
        oddities["nothing to do with the labels"] = is_idle & is_graded & are_rest_alike
        # Of prob_flu and prob_cold, only the first is named for the label "flu".
        is_named = np.array(
            [f"_{name_key(predictions.target)}_" in f"_{name_key(m)}_" for m in names]
        )
        if is_named.sum() == 1:
            oddities["the scores of another target"] = skill < skill[is_named] / 2 - 4 * noise
    else:
        agreement = _correlation(scores, scores.sum(axis=0) - scores)
        oddities["scores that run against the others"] = agreement < -max(5 * n**-0.5, 0.3)
    for oddity, is_odd in oddities.items():
        if odd := [names[member] for member in np.flatnonzero(is_odd)]:
            raise refusal(
                f"Among the members, {listed(odd)} {'has' if len(odd) == 1 else 'have'} {oddity}. "
                f"Check that {option('members')} picks only members' scores, all for one class. "
                f"If a member has a column for each class, end each name with its class."
            )


def check_labels(
    labels: pd.Series, predicted: Collection[Hashable] = (), decisions: pd.Series | None = None
) -> None:
    """Refuse categorical labels that hold a code for no value, or that look like measurements.

    A class that is ``predicted``, or that has scores, may well be called −1 or "unknown".
    """
    classes = labels.cat.categories.tolist()
    for code in codes_among(classes) if len(classes) > 2 else ():
        if code not in predicted or value_key(code) in ("-100", "-999", "999", "9999"):
            raise code_refusal(labels, code, np.asarray(labels == code))
    if not are_many_numbers(classes) or (predicted and decisions is None):
        return
    # Numbered classes run on from 0 or 1, do not thin out, and are not mistaken for the next one.
    sizes = labels.value_counts(sort=False).to_numpy()
    is_numbering = min(classes) in (0, 1) and np.ptp(classes) == len(classes) - 1
    are_classes = is_numbering and sizes[-3:].mean() > sizes.mean() / 3
    if decisions is not None:
        true, said = (pd.to_numeric(c.astype(object), errors="coerce") for c in (labels, decisions))
        misses = np.abs(true.to_numpy(float) - said.to_numpy(float))
        is_near = np.nanmean(misses) < true.std() / 2 * np.mean(misses > 0)
        are_classes = np.mean(misses == 0) > 0.5 or (are_classes and not is_near)
    if not are_classes:
        raise refusal(
            f"{labels.name!r} has {len(classes):,} different numbers, which look like "
            f"measurements, as in a regression. Bin them and the predictions into a few classes."
        )


def check_codes(column: pd.Series, numbers: np.ndarray) -> None:
    """Refuse a code for no value that would be a very young or old age, or an extreme score."""
    for code in _stray_numbers(numbers):
        raise code_refusal(column, int(code), numbers == code)


def code_refusal(column: pd.Series, code: object, where: np.ndarray) -> InputError:
    return refusal(
        f"{column.name!r} has {code!r} in {rows(column.index, where)}, which looks like a code for "
        f"no value. Leave those rows out. An audit does so with {option('missing', str(code))} "
        f"and {option('drop_missing', True)}."
    )


def codes_among(names: Sequence[Hashable]) -> list[Hashable]:
    """Those of a column's distinct values that look like codes for no value."""
    numbers = pd.to_numeric(pd.Series(map(value_key, names)), errors="coerce").to_numpy(float)
    strays = _stray_numbers(numbers)
    return [v for v, n in zip(names, numbers, strict=True) if value_key(v) in _WORDS or n in strays]


def are_many_numbers(names: Sequence[Hashable]) -> bool:
    return len(names) > MOST_CODES and all(isinstance(name, Real) for name in names)


def check_stacking(known: Truth, unused: Callable[[], pd.DataFrame] = pd.DataFrame) -> None:
    """Refuse rows that hold the same people once for each model.

    The table's ``unused`` columns are asked for only if the numbers of people of every kind have a
    common divisor.
    """
    traits = [known.labels] * known.has_labels + [g.codes for g in known.attributes.values()]
    kinds = np.zeros(len(known.labels), np.intp)
    for codes in traits:
        kinds = kinds * (int(codes.max()) + 2) + codes + 1
        kinds = kinds if kinds.max() < 1_000 else pd.factorize(kinds)[0]
    sizes = np.bincount(kinds)
    advice = (
        f"If each part is a model's, use {option('member_column')}, with each person's id as "
        f"{option('key')}. If people have several rows, an audit takes {option('clusters')}."
    )
    # An experiment may give its parts equally many of each group, but not of each class.
    if (copies := np.gcd.reduce(sizes)) > 1 and (known.has_labels or np.ptp(sizes[sizes > 0])):
        for name, column in unused().items():
            if column.head(1_000).astype(str).nunique() > copies:
                continue
            parts, values = pd.factorize(column.astype(str), use_na_sentinel=False)
            if len(values) < 2 or copies % len(values) or len(kinds) < _FEW * len(values):
                continue
            counts = np.bincount(parts * len(sizes) + kinds, minlength=len(values) * len(sizes))
            if (counts.reshape(len(values), -1) == sizes // len(values)).all():
                raise refusal(
                    f"The rows look stacked: each of the {len(values)} values of {name!r} has the "
                    f"same people. {advice}"
                )
    if again := _starts_again(traits[0], kinds):
        raise refusal(
            f"The rows look stacked: after {again:,} rows, the same people begin again. {advice}"
        )


def _starts_again(first: np.ndarray, kinds: np.ndarray) -> int:
    """Where the opening rows recur, if they are too irregular for a design or for chance."""
    changes = np.flatnonzero(first[1:] != first[:-1])[:25]
    if len(changes) < 25 or len(set(np.diff(changes))) < 2:
        return 0
    text, length = first.astype(np.uint8).tobytes(), changes[-1] + 1
    again = text.find(text[:length], 1)
    is_same = again >= max(length, 50) and (kinds[:length] == kinds[again : again + length]).all()
    return again if is_same else 0


def independent_rows(n: int, clusters: np.ndarray | None, most: int = 10_000) -> np.ndarray:
    """The positions of enough rows to judge by, with at most one from each cluster."""
    chosen = np.arange(n) if clusters is None else np.flatnonzero(~pd.Index(clusters).duplicated())
    if len(chosen) > (most := int(np.clip(most, 1_000, 10_000))):
        chosen = np.sort(np.random.default_rng(0).choice(chosen, most, replace=False))
    return chosen


def _only_decision(predictions: Predictions) -> int | None:
    """Of two classes, the position of the one that every row is given, if there is one."""
    if len(predictions.classes) != 2:
        return None
    positive = predictions.ensemble_decisions()[..., 1]
    return 0 if not positive.any() else 1 if (positive == 1).all() else None


def _repeats_decisions(predictions: Predictions, is_hard: np.ndarray) -> np.ndarray:
    """Which members have only 0 and 1, and the very mistakes of a member that has scores."""
    decided = predictions.member_decisions().argmax(axis=-1).reshape(len(is_hard), -1)
    scored = {member.tobytes() for member in decided[~is_hard]}
    is_copy = np.array([member.tobytes() in scored for member in decided]) & is_hard
    mistakes = (decided != predictions.labels).sum(axis=1)
    return is_copy & (mistakes >= _FEW / 2) & (np.ptp(decided, axis=1) > 0)


def _correlation(scores: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Of each member's scores by (row, class) with some others, over all the classes."""
    first, second = (each - each.mean(axis=-2, keepdims=True) for each in (scores, other))
    spread = np.sqrt((first**2).sum(axis=(-2, -1)) * (second**2).sum(axis=(-2, -1)))
    return (first * second).sum(axis=(-2, -1)) / spread.clip(1e-12)


def _stray_numbers(numbers: np.ndarray) -> list[float]:
    """Numbers such as −1 and 999, where they lie apart from all the others."""
    is_code = np.isin(numbers, _CODES)
    codes, rest = np.unique(numbers[is_code]), numbers[~is_code & ~np.isnan(numbers)]
    if not len(rest):  # among words, perhaps
        return codes.tolist() if np.isnan(numbers).any() else []
    low, high = rest.min(), rest.max()
    is_apart = ((codes < 0) & (0 <= low < high)) | (np.abs(codes) > 2 * max(high, -low, 1))
    return codes[is_apart].tolist()
