"""Rules against their peers on the 2024 American Community Survey, judged on held-out rows.

    python tests/benchmarks/bench_census.py [binary] [multiclass] [speed] [--linearpost FILE]

Every method gets the same scores, proxies, rows and tolerances, in five splits (see census.py),
and is judged on its sampled decisions. A peer that is not installed is left out, with a reason.
FILE is LinearPost's table of published results, which is not redistributed. Without it, only the
two points quoted below are compared.
"""

import argparse
import importlib
import logging
import time
import warnings
from itertools import product

import census
import numpy as np
import pandas as pd
from peers import Passthrough

import fairens
from fairens import paths
from fairens.core.counts import accuracy, count
from fairens.postprocess.criteria import gap

SPLITS = range(5)
CRITERIA = ("demographic_parity", "equal_opportunity")  # which every peer can hold to a tolerance
TOLERANCES = (0.005, 0.02, 0.05, 0.08)
OUR_ENDS = (0, 0.15)  # so that our curve spans the gaps that the peers reach
MANY_CLASSES = (0, 0.01, 0.02, 0.04, 0.06, 0.1, 0.15, 1)

# Published by Xian and Zhao (arXiv 2405.04025) for boosted trees on the 2018 survey.
LINEARPOST = pd.DataFrame(
    [("aware", np.inf, 0.5215, 0.389), ("aware", 0.001, 0.4827, 0.0787),
     ("blind", np.inf, 0.5160, 0.303), ("blind", 0.001, 0.4930, 0.0818)],
    columns=["attribute", "alpha", "accuracy", "gap"],
).assign(calibrated=False)  # fmt: skip


def columns(rows, target, attribute):
    """Scores, labels, groups and the proxy. Two classes' scores are the positive one's."""
    scores = rows[f"p_{target}"].astype(float)
    scores = scores[:, 1] if scores.shape[1] == 2 else scores
    proxy = rows[f"p_{attribute}"].astype(float)
    return scores, rows[target].astype(int), rows[attribute].astype(int), proxy


def ours(fit, new, criterion, tolerances, blind=False):
    for tolerance in tolerances:
        rule = fairens.ScorePostProcessor(criterion, tolerance, blind=blind)
        rule.fit(*fit[:2], sensitive_features=fit[2], proxy=fit[3] if blind else None)
        given = {"proxy": new[3]} if blind else {"sensitive_features": new[2]}
        yield rule.predict(new[0], **given)


def oxonfair(fit, new, criterion, tolerances, blind=False, use_fast=True):
    from oxonfair import DataDict, FairPredictor, group_metrics

    def data(rows):
        return DataDict(rows[1], np.column_stack([1 - rows[0], rows[0], rows[3]]), rows[2])

    rate = group_metrics.pos_pred_rate if "parity" in criterion else group_metrics.recall
    options = dict(inferred_groups=lambda x: x[:, 2:].copy(), use_fast=use_fast) if blind else {}
    rule, judged = FairPredictor(lambda x: x[:, :2].copy(), data(fit), **options), data(new)
    for tolerance in tolerances:
        rule.fit(group_metrics.accuracy, rate.max_diff, tolerance, recompute=False)
        yield rule.predict(judged)


def oxonfair_hybrid(*task, blind):
    """The slower search that OxonFair's documentation prefers for inferred groups."""
    return oxonfair(*task, blind=blind, use_fast="hybrid")


def is_affordable(method, attribute, criterion):
    """OxonFair's grid has 30 ** groups points, and its hybrid search is slow even for two."""
    if method is oxonfair_hybrid:
        return (attribute, criterion) == ("sex", "demographic_parity")
    return method is not oxonfair or attribute != "race"


def error_parity(fit, new, criterion, tolerances):
    from error_parity import RelaxedThresholdOptimizer

    constraint = criterion if "parity" in criterion else "true_positive_rate_parity"
    for tolerance in tolerances:
        rule = RelaxedThresholdOptimizer(
            predictor=np.asarray, constraint=constraint, tolerance=tolerance
        )
        rule.fit(fit[0], fit[1], group=fit[2])
        yield rule.predict(new[0], group=new[2])


def fairlearn(fit, new, criterion, tolerances):
    from fairlearn.postprocessing import ThresholdOptimizer

    constraint = criterion if "parity" in criterion else "true_positive_rate_parity"
    for tolerance in tolerances:
        options = dict(constraints=constraint, tol=tolerance, predict_method="predict")
        rule = ThresholdOptimizer(estimator=Passthrough(), **options)
        rule.fit(fit[0][:, None], fit[1], sensitive_features=fit[2])
        yield rule.predict(new[0][:, None], sensitive_features=new[2], random_state=0)


def judge(decisions, new, criterion):
    n_classes = new[1].max() + 1
    shape = (new[2].max() + 1, n_classes, n_classes)
    confusion = count(new[2], new[1], np.asarray(decisions).astype(int), shape)
    return {"accuracy": float(accuracy(confusion)), "gap": float(gap(confusion, criterion))}


def installed(peer):
    peer = oxonfair if peer is oxonfair_hybrid else peer
    try:
        importlib.import_module(peer.__name__)
    except ImportError as error:
        print(f"{peer.__name__} is left out: {error}. See docs/benchmarks.md.")
        return False
    return True


def binary_points(splits=SPLITS, thorough=False):
    methods = [(ours, {}), (ours, {"blind": True}), (oxonfair, {}), (oxonfair, {"blind": True})]
    methods += [(oxonfair_hybrid, {"blind": True}), (error_parity, {}), (fairlearn, {})]
    methods = [(method, kind) for method, kind in methods if method is ours or installed(method)]
    for split, attribute, criterion in product(splits, ("sex", "race3", "race"), CRITERIA):
        fit, new = (columns(rows, "high", attribute) for rows in census.split(split))
        task = {"split": split, "attribute": attribute, "criterion": criterion}
        yield task | {"method": "unrepaired"} | judge(new[0] > 0.5, new, criterion)
        for method, kind in methods:
            if not (thorough or is_affordable(method, attribute, criterion)):
                continue
            tolerances = TOLERANCES + OUR_ENDS * (method is ours)
            named = task | {"method": method.__name__, "kind": "blind" if kind else "aware"}
            decided = method(fit, new, criterion, tolerances, **kind)
            for tolerance, decisions in zip(tolerances, decided, strict=True):
                yield named | {"tolerance": tolerance} | judge(decisions, new, criterion)


def at_gaps(curve, gaps, column):
    """Read a curve at other gaps. Below its narrowest gap it has no value."""
    curve = curve.sort_values("gap")
    return np.interp(gaps, curve["gap"], curve[column], left=np.nan)


def binary(options, points=None):
    points = pd.DataFrame(binary_points(thorough=options.thorough) if points is None else points)
    keys = ["attribute", "criterion", "kind", "method"]
    means = points.groupby([*keys, "tolerance"], dropna=False)[["gap", "accuracy"]].mean()
    print(f"Income above $61,700: means over the splits.\n{means.round(4).to_string()}\n")
    curves, found = dict(list(means.dropna().groupby(keys))), []
    for (*task, method), theirs in curves.items():
        if method != "ours":
            own = curves[*task, "ours"]
            ahead = 100 * (at_gaps(own, theirs["gap"], "accuracy") - theirs["accuracy"])
            gaps = own["gap"].min(), theirs["gap"].min()
            found.append((*task, method, ahead.count(), ahead.mean(), ahead.min(), *gaps))
    names = [*keys, "points", "ahead by", "at worst", "our least gap", "their least gap"]
    table = pd.DataFrame(found, columns=names).round(3).to_string(index=False)
    print(f"Our accuracy less the peer's at the peer's held-out gaps, in points.\n{table}\n")
    aware, blind = (curves["sex", CRITERIA[0], kind, "ours"] for kind in ("aware", "blind"))
    cost = 100 * (aware["accuracy"].to_numpy() - blind["accuracy"].to_numpy())
    print(f"Parity by sex: at each tolerance, blindness costs {cost.round(2)} points.\n")


def multiclass_points(splits=SPLITS):
    for split, kind in product(splits, ("aware", "blind")):
        fit, new = (columns(rows, "band", "race") for rows in census.split(split))
        model = judge(new[0].argmax(axis=1), new, "term_by_term")
        decided = ours(fit, new, "term_by_term", MANY_CLASSES, blind=kind == "blind")
        for tolerance, decisions in zip(MANY_CLASSES, decided, strict=True):
            before = {f"{name}_before": value for name, value in model.items()}
            found = judge(decisions, new, "term_by_term")
            yield {"split": split, "kind": kind, "tolerance": tolerance} | before | found


def multiclass(options, points=None):
    points = pd.DataFrame(multiclass_points()) if points is None else points
    means = points.drop(columns="split").groupby(["kind", "tolerance"]).mean()
    # The model does not see race, so an aware rule could gain by it. That gain is not counted.
    best = means.xs(1, level="tolerance")[["accuracy_before", "accuracy"]].max(axis=1)
    means["lost"] = 100 * means["accuracy"].rsub(best, level="kind")
    print(f"Five incomes × five races, term by term.\n{means.round(4).to_string()}\n")

    published = LINEARPOST
    if options.linearpost:
        published = pd.read_csv(options.linearpost).query("model == 'boosted trees'")
        published = published.query("criterion == 'eo'")
    for kind, theirs in published.groupby("attribute"):
        start = theirs.query("alpha == inf and not calibrated")["accuracy"].item()
        theirs = theirs.assign(lost=100 * (start - theirs["accuracy"])).sort_values("gap")
        theirs = theirs[theirs["lost"] == theirs["lost"].cummin()]  # the better, calibrated or not
        gaps = [0.3, 0.2, 0.15, 0.12, 0.1, 0.09] if options.linearpost else []
        table = pd.DataFrame({"gap": [*gaps, theirs["gap"].min()]})
        table["LinearPost (published)"] = at_gaps(theirs, table["gap"], "lost")
        table["ours"] = at_gaps(means.loc[kind], table["gap"], "lost")
        print(f"Points of accuracy lost, {kind}. The year and the features differ.")
        print(f"{table.round(3).to_string(index=False, na_rep='not reached')}\n")


def speed(_):
    fit, new = census.split(0)
    rows = {name: np.concatenate([fit[name], new[name]] * 2) for name in fit}
    scores, y, sex, proxy = columns(rows, "high", "sex")
    scores = scores * (1 - 1e-6 * np.random.default_rng(0).random(len(y)))  # no two rows alike
    weights, race = np.random.default_rng(1).gamma(2, size=len(y)), columns(rows, "high", "race")
    wishes = dict(costs={"fn": 2}, budget=0.6, min_ratio=0.8, min_recall=0.7, no_harm=True)
    cases = {name: ({name: value}, {}) for name, value in wishes.items()}
    cases |= {
        "no option": ({}, {}),
        "threshold": ({"threshold": 0.3}, {}),
        "sample_weight": ({}, {"sample_weight": weights}),
        "blind": ({"blind": True}, {"proxy": proxy}),
        "blind, five races": ({"blind": True}, {"sensitive_features": race[2], "proxy": race[3]}),
        "all, aware, confidence": (wishes | {"confidence": 0.95}, {"sample_weight": weights}),
        "all, blind": (wishes | {"blind": True}, {"sample_weight": weights, "proxy": proxy}),
        "blind, confidence": ({"blind": True, "confidence": 0.95}, {"proxy": proxy}),
    }
    print(f"Seconds to fit {len(y):,} binary rows (target: 1), the median of three.")
    for name, (options, given) in cases.items():
        rule = fairens.ScorePostProcessor("demographic_parity", 0.02, **options)
        print(f"  {name:24}{timed(rule, scores, y, {'sensitive_features': sex} | given):.2f}")
    scores, y, groups, proxy = columns(fit, "band", "race")
    rule = fairens.ScorePostProcessor("term_by_term", 0.02, blind=True)
    seconds = timed(rule, scores, y, {"sensitive_features": groups, "proxy": proxy})
    print(f"Five classes × five races, blind, {len(y):,} rows (target: 10): {seconds:.2f}")


def timed(rule, scores, y, given):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        rule.fit(scores, y, **given)
        times.append(time.perf_counter() - start)
    return np.median(times)


def main():
    parts = {part.__name__: part for part in (binary, multiclass, speed)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--linearpost", metavar="FILE")
    parser.add_argument("--thorough", action="store_true", help="run all of OxonFair: hours")
    options = parser.parse_args()
    if not (file := paths.data_dir() / census.FILE).exists():
        print(f"Skipped: there is no {file}. docs/benchmarks.md says what it holds.")
        return
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
