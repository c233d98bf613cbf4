"""What a user should hear about a rule that has just been fitted."""

from itertools import compress

import numpy as np

from fairens.core.counts import accuracy, ratio
from fairens.errors import listed, note, option
from fairens.postprocess import wishes
from fairens.postprocess.rule import Rule
from fairens.postprocess.sample import Sample

# A rule is constant if, of the rows that its usual decision is wrong for, it could reach no more.
CONSTANT = 0.1


def review(rule: Rule, sample: Sample) -> None:
    """Give a note for each doubt about a rule that was fitted to this sample."""
    from fairens.postprocess import confidence, cuts  # applying a rule needs no solver

    if rule.grid.run:
        _backward_scores(rule)
        if rule.any_scale and not rule.confusion_before().sum(axis=(0, 1)).all():
            note(
                f"Every score is on one side of the threshold, {rule.goal.threshold:g}. Is it on "
                f"the scale of the scores?"
            )
    useful = None
    if not rule.goal.chance:
        useful = cuts.nearest_useful(rule, lambda goal: sample.attempt(**vars(goal)))
    if useful:
        _of_little_use(rule, useful)
    else:
        _constant_decisions(rule)
    if rule.goal.confidence:
        confidence.warn_if_near_constant(rule)


def _of_little_use(rule: Rule, useful: Rule) -> None:
    measure = "accuracy" if rule.goal.costs is None else "cost"
    own, other = (each.summary()[f"{measure}_after"] for each in (rule, useful))
    note(
        f"Without chance, only a useless rule was found to meet the wishes: it is nearer to one "
        f"answer for everybody than to the best cuts, and its {measure} is {own:.3f} on the "
        f"fitted rows. The nearest that gives a useful one is "
        f"{wishes.stated(useful.goal, rule.goal.wishes[0])}, where it is {other:.3f}."
    )


def _backward_scores(rule: Rule) -> None:
    """Name the groups whose AUROC is below one half by more than noise."""
    counts = rule.tally.counts.reshape(len(rule.groups), 2, -1, rule.grid.width).sum(axis=2)
    negative, positive = ratio(counts, counts.sum(axis=2, keepdims=True)).transpose(1, 0, 2)
    auroc = (positive * (negative.cumsum(axis=1) - negative / 2)).sum(axis=1)
    inverse_sizes = ratio(rule.tally.squares.sum(axis=2), counts.sum(axis=2) ** 2)
    backward = auroc < 0.5 - 2.5 * np.sqrt(inverse_sizes.sum(axis=1) / 12)
    if backward.any():
        remedy = f"Check {option('pos_label')}" if backward.all() else "Check how they were coded"
        note(
            f"The scores run backwards in group {listed(compress(rule.groups, backward))}: a "
            f"higher score makes {rule.classes[1]!r} less likely (AUROC {auroc[backward].min():.2f}"
            f"). A rule never favours a lower score, so it will do badly there. {remedy}, and "
            f"turn them round."
        )


def _constant_decisions(rule: Rule) -> None:
    """Say so if the gap is closed by giving nearly everybody one decision."""
    confusion = rule.confusion()
    pooled = confusion.sum(axis=0) / confusion.sum()
    usual = int(pooled.sum(axis=0).argmax())
    others, constant = max(0, 1 - pooled[:, usual].sum()), pooled[usual].sum()
    allowed = 1 if rule.goal.budget is None or usual else rule.goal.budget
    if others >= CONSTANT * min(1 - constant, allowed):
        return
    nearly = "almost " if others > 1e-6 else ""
    deed = f"gives {nearly}everybody the decision {rule.classes[usual]!r}"
    costs, balanced = option("costs"), option("loss", "balanced")
    ways = (
        f"give {costs} (such as fn=9, if a miss costs nine false alarms), "
        f"{option('min_recall')} or {balanced}"
    )
    if rule.n_classes == 2 and usual == 0:
        deed = f"flags {nearly}nobody"
    elif rule.n_classes == 2:
        ways = f"give {option('budget')}, {costs} with dearer false alarms (fp), or {balanced}"
    note(
        f"The rule {deed}, so its small gap means nothing. Its accuracy is "
        f"{accuracy(confusion):.3f}, and always answering {rule.classes[usual]!r} has "
        f"{constant:.3f}. For a rule that tells cases apart, {ways}; or loosen "
        f"{option(rule.goal.wishes[0])}."
    )
