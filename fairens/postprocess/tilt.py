"""Cells for multiclass scores: where a fair rule would leave the likeliest class.

Were the scores true probabilities, the best fair rule would pick the class with the highest
expected payoff, ``argmax(scores @ payoff)``. A group's payoff matrix is the reward for being
right, less a price for each rate that the criterion compares (Xian and Zhao, arXiv 2405.04025).
The prices are the linear program's dual variables. Under a group-unaware rule, a band of the proxy
takes the average of the groups' matrices, weighted by how many of its rows each group supplies.

Here the scores are calibrated and the prices found approximately. That only shapes the cells:
the linear program then makes the rule exact, on the true labels.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, minimize

from fairens.postprocess import criteria
from fairens.postprocess.goal import Goal
from fairens.postprocess.grid import Rows

SMOOTHING = 0.03  # the temperature of the softmax that stands in for the argmax, in rows
MOST_ROWS = 4_000  # of one part: more would cost time, and barely move the cells


class Calibration(NamedTuple):
    """One part's ``chances[class, row] ∝ weights[class] × scores[row, class] ** power``."""

    power: float
    weights: np.ndarray
    chances: np.ndarray


def evenly(rows: Rows) -> np.ndarray:
    """At most `MOST_ROWS` positions, evenly by weight from a sorted order."""
    scores, n = rows.predictions.reshape(len(rows.labels), -1), len(rows.labels)
    order = np.lexsort((*scores.T, scores.max(axis=1), scores.argmax(axis=1), rows.labels))
    if rows.weights is None:
        return order[:: math.ceil(n / MOST_ROWS)]
    taken, reached = min(n, MOST_ROWS), rows.weights[order].cumsum()
    return order[reached.searchsorted((np.arange(taken) + 0.5) / taken * reached[-1])]


def calibrate(rows: Rows) -> Calibration:
    """Fit a part's calibration by maximum likelihood."""
    some = evenly(rows)
    scores, labels = rows.predictions[some], rows.labels[some]
    logs = np.ascontiguousarray(np.log(np.maximum(scores, 1e-6)).T)
    truth = np.arange(len(logs))[:, None] == labels
    neutral = np.append(1.0, np.zeros(len(logs)))

    def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        logits = x[0] * logs + x[1:, None]
        total, chances = _softmax(logits)
        surplus, pull = chances - truth, x - neutral  # a weak prior that the scores are right
        slope = np.append(np.vdot(surplus, logs), surplus.sum(axis=1)) + pull
        return (total - np.vdot(logits, truth) + pull @ pull / 2) / len(labels), slope / len(labels)

    bounds = [(0.05, 20)] + [(None, None)] * len(logs)
    x = minimize(loss, neutral, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6).x
    return Calibration(float(x[0]), np.exp(x[1:]), _softmax(x[0] * logs + x[1:, None])[1])


def payoffs(
    calibrations: list[Calibration], origins: np.ndarray, before: np.ndarray, goal: Goal
) -> np.ndarray:
    """Minimise the smoothed dual over the prices, and return ``payoff[part, class, decision]``.

    ``origins`` counts the rows by (part, group, class), and ``before`` is the model's own
    confusion array. The calibrations' weights are folded in.
    """
    _, weights, chances = zip(*calibrations, strict=True)
    sizes = origins.sum(axis=0)
    n_classes, n_rows = sizes.shape[1], sizes.sum()
    terms = criteria.terms(goal.criterion, n_classes)
    reward = n_rows * criteria.rewards(sizes, goal)
    padded = origins + origins.sum(axis=2, keepdims=True) * 1e-9  # for a class that a part lacks
    supply = padded / padded.sum(axis=1, keepdims=True)
    # effect[group, term, true, decision] is how one row moves a term, times the number of rows.
    counted = sizes @ terms.among.T
    decides = np.eye(n_classes)[terms.decision]
    effect = np.einsum(
        "gr,rt,ry,rd->gtyd", n_rows / counted, terms.mix, terms.among, decides, optimize=True
    )
    # A term's prices add up to 0 over the groups. Scaling them by size evens out the curvature.
    mass = 1 / ((n_rows / counted) @ terms.mix**2)
    part, scale = mass / mass.sum(axis=0), np.sqrt(mass)

    # A ratio acts like a tolerance in proportion to each rate.
    ratio, tolerance = goal.band
    pooled = criteria.compared_rates(before.sum(axis=0), goal.criterion)
    room = tolerance + (1 - ratio) * pooled
    # A floor under each (group, class) recall has a price too: a bonus for being right.
    recall = np.einsum("gyy->gy", before) / np.maximum(sizes, 1e-300)
    least = np.maximum(goal.min_recall or 0, recall * goal.no_harm)
    floored = least > 0
    root_size = np.sqrt(sizes[floored] / n_rows)

    def prices(x: np.ndarray) -> np.ndarray:
        free = x[: mass.size].reshape(mass.shape) * scale
        return free - part * free.sum(axis=0)

    def net(x: np.ndarray) -> np.ndarray:
        payoff = reward - np.einsum("gt,gtyd->gyd", prices(x), effect)
        np.einsum("gyy->gy", payoff)[floored] += x[mass.size :] / root_size
        return np.einsum("pgy,gyd->pyd", supply, payoff)

    def dual(x: np.ndarray) -> tuple[float, np.ndarray]:
        price = prices(x)
        magnitude = np.hypot(price, SMOOTHING * mass)
        value = (room / 2 * magnitude).sum() - x[mass.size :] @ (root_size * least[floored])
        joint = []
        for origin, chance, payoff in zip(origins, chances, net(x), strict=True):
            total, decisions = _softmax(payoff.T / SMOOTHING @ chance)
            row = origin.sum() / n_rows / chance.shape[1]
            value += SMOOTHING * row * total
            joint.append(row * chance @ decisions.T)
        confusion = np.einsum("pgy,pyd->gyd", supply, joint)
        slope = room / 2 * price / magnitude - np.einsum("gtyd,gyd->gt", effect, confusion)
        surplus = np.einsum("gyy->gy", confusion)[floored] / root_size - root_size * least[floored]
        return value, np.append((slope - (part * slope).sum(axis=0)) * scale, surplus)

    start = np.zeros(mass.size + floored.sum())
    bounds = Bounds(np.where(np.arange(len(start)) < mass.size, -np.inf, 0), np.inf)
    options = {"maxiter": 60, "ftol": 1e-6}
    best = minimize(dual, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return np.array(weights)[..., None] * net(best.x)


def _softmax(logits: np.ndarray) -> tuple[float, np.ndarray]:
    """The sum of the columns' log-sum-exps, and their softmax, in one pass."""
    top = logits.max(axis=0)
    odds = np.exp(np.maximum(logits - top, -50))
    total = odds.sum(axis=0)
    return (top + np.log(total)).sum(), odds / total
