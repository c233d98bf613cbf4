"""`audit`: from any form of predictions to the tables of notebooks 01 and 02."""

from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fairens.errors import InputError, listed
from fairens.intake.arguments import gather, with_setting
from fairens.intake.reader import open_saved
from fairens.measure.audit import Audit, as_study


def audit(
    scores: Any,
    y_true: Any = None,
    *,
    sensitive_features: Any = None,
    pos_label: Hashable | None = None,
    members: str | Sequence[Hashable] | None = None,
    X: Any = None,
    unpack: bool = False,
    classes: Sequence[Hashable] | None = None,
    logits: bool = False,
    intersect: bool = False,
    threshold: float | None = None,
    combine: str | None = None,
    sample_weight: Any = None,
    clusters: Any = None,
    missing: Any = (),
    drop_missing: bool = False,
    abstain: Any = None,
    favourable: Hashable | None = None,
    reference: Mapping[str, Hashable] | None = None,
    resamples: int = 1000,
    random_state: int = 0,
    as_is: bool = False,
) -> Audit:
    """Measure the gaps between groups for a model or an ensemble, with confidence intervals.

    For an ensemble, it also tests whether averaging the members helped one group more than another.

    Args:
        scores: The members' scores or votes, in any of these forms.

            - An array or tensor of shape (members, rows), (members, rows, classes),
              (runs, members, rows) or (runs, members, rows, classes), or with the rows first.
            - A pandas, polars or Arrow table with a column for each member.
            - A list of fitted scikit-learn classifiers, with ``X``. They decide as their own
              ``predict`` does, unless a ``threshold`` is given.
            - A list of torch modules, with ``X``. They predict in eval mode.
            - A list of such lists, with one for each run, as `load_members` gives.
            - A `Predictions`, a list of them, or the file that one saved. These need no other
              argument. Any from ``threshold`` on, except ``abstain``, replaces their own setting.
        y_true: The true labels, or their column's name in the table. Without them, only
            selection rates, SPD and ratios are measured.
        sensitive_features: The protected attributes, or their columns' names. Each column is
            audited separately.
        pos_label: The positive one of two classes, where that is not obvious.
        members: The table's member columns, as a list or a pattern like ``"model_*"``.
        X: The rows for the models to predict.
        unpack: Whether ``scores`` is a forest, a bag or a voting classifier, whose own members are
            to be audited. A list of those gives a run for each.
        classes: The order of the class axis, or what models' numbered classes stand for. By
            default, the sorted labels.
        logits: Whether the scores are logits.
        intersect: Whether to audit the intersection of the attributes as well.
        threshold: A score above this is a positive decision; by default 0.5. Once it is given,
            the scores may be on any scale.
        combine: "mean" (the default) averages the scores, "logit" their logits, and "vote" takes
            the majority, with a tie counted half to each class.
        sample_weight: Each row's sampling weight, or its column's name.
        clusters: Each row's person or household, or its column's name. These are resampled whole.
        missing: Codes that mark a missing value, such as "NA" or −1.
        drop_missing: Whether to leave out rows with a missing value, instead of refusing them.
            A note says how many each group loses.
        abstain: The vote that means "no answer", or a list of them, such as "refused" or NaN. A
            member that abstains is wrong on that row, and is left out of the vote. A row on which
            all abstain is a mistake.
        favourable: The class that benefits a person, such as getting a loan. Selection ratios
            refer to it.
        reference: The group that ``adverse_impact`` compares the others with, as in
            ``{"race": "White"}``.
        as_is: Whether to audit input that looks misread, such as a model that is worse than
            guessing. Without it, such input is refused with the likely causes.
        resamples: The number of bootstrap resamples.
        random_state: The seed of the resamples and of the random subsets of members.

    Returns:
        An `~fairens.measure.audit.Audit`, whose tables are DataFrames. Start with ``summary``.

    Examples:
        >>> import fairens, numpy as np
        >>> rng = np.random.default_rng(0)
        >>> y, sex = rng.integers(2, size=1000), rng.choice(["f", "m"], 1000)
        >>> scores = 0.3 * y + rng.uniform(0, 0.7, (5, 1000))  # five members
        >>> report = fairens.audit(scores, y, sensitive_features={"sex": sex})
        >>> report.summary[["metric", "member", "ensemble"]].round(2)
             metric  member  ensemble
        0  accuracy    0.72      0.96
        1       spd    0.03      0.03
        2       eod    0.02      0.01
        3       aod    0.03      0.01
    """
    form = _given(
        y_true=y_true, sensitive_features=sensitive_features, pos_label=pos_label, members=members,
        X=X, classes=classes, logits=logits or None, intersect=intersect or None,
        unpack=unpack or None, abstain=abstain,
    )  # fmt: skip
    setting = _given(
        threshold=threshold, combine=combine, sample_weight=sample_weight, clusters=clusters,
        missing=missing, drop_missing=drop_missing, favourable=favourable, as_is=as_is,
    )  # fmt: skip
    if isinstance(scores, str | Path):
        scores = open_saved(scores) or scores
    if study := as_study(scores):
        if form:
            raise InputError(
                f"Predictions hold their own labels, groups and scores, so leave out "
                f"{listed(form)}. To change those, use dataclasses.replace."
            )
        study = [with_setting(target, **setting) for target in study]
    else:
        study = [gather(scores, **form, **setting).predictions]
    return Audit.of(study, resamples, random_state, reference)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
