"""Rules against their peers on the 2024 American Community Survey, judged on held-out rows.

    python tests/benchmarks/bench_census.py [binary] [chance] [multiclass] [speed]

Every method gets the same scores, proxies, rows and tolerances, in five splits (see census.py),
and is judged on its sampled decisions. A peer that is not installed is left out, with a reason.
`--linearpost FILE` takes LinearPost's table of published results, which is not redistributed.
Without it, only the two points quoted below are compared.
"""

import argparse
import importlib
import logging
import time
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import census
import numpy as np
import pandas as pd
from peers import Passthrough

import fairens
from fairens import paths
from fairens.api.estimators import sample_for
from fairens.core.counts import accuracy, count
from fairens.postprocess import draws
from fairens.postprocess.criteria import gap
from fairens.postprocess.grid import Rows

SPLITS = range(5)
CRITERIA = ("demographic_parity", "equal_opportunity")  # which every peer can hold to a tolerance
TOLERANCES = (0.005, 0.02, 0.05, 0.08)
OUR_ENDS = (0, 0.15)  # so that our curve spans the gaps that the peers reach
MANY_CLASSES = (0, 0.01, 0.02, 0.03, 0.04, 0.06, 0.1, 0.15, 1)

# Stored: LinearPost's own code (uiuctml/fair-classification at 92ca8b3, with the attribute), fitted
# to the first 20,000 fitting rows of each of our splits, and judged on our judging rows.
LINEARPOST_STORED = Path(__file__).with_name("linearpost_census_splits.csv")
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


def ours(fit, new, criterion, tolerances, blind=False, **options):
    """Each tolerance's decisions. The fits share their cells and counts, as a frontier's do."""
    rule = fairens.ScorePostProcessor(criterion, 0, blind=blind, **options)
    sample = sample_for(rule, *fit[:3], None, fit[3] if blind else None)
    rows = Rows(*new[:3], sample.rows.classes, sample.rows.groups, proxy=new[3])
    uniform = np.random.default_rng(0).random(len(new[0]))
    for tolerance in tolerances:
        yield draws.sample(sample.fit(tolerance=tolerance).probabilities(rows), uniform)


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


def chance_points(splits=SPLITS, tolerances=(0.02, 0.05)):
    methods = {"lottery": ours, "cuts": partial(ours, chance=False)}
    methods |= {"OxonFair": oxonfair} if installed(oxonfair) else {}
    tasks = [*product(["aware"], ("sex", "race3", "race")), ("blind", "sex")]
    for split, (kind, attribute) in product(splits, tasks):
        fit, new = (columns(rows, "high", attribute) for rows in census.split(split))
        for criterion, (name, method) in product((*CRITERIA, "equalized_odds"), methods.items()):
            if method is oxonfair and (attribute == "race" or criterion not in CRITERIA):
                continue
            task = dict(kind=kind, attribute=attribute, criterion=criterion, method=name)
            decided = method(fit, new, criterion, tolerances, blind=kind == "blind")
            for tolerance, decisions in zip(tolerances, decided, strict=True):
                yield task | {"tolerance": tolerance} | judge(decisions, new, criterion)


def chance(_):
    keys = ["kind", "attribute", "criterion", "tolerance"]
    means = pd.DataFrame(chance_points()).pivot_table(["accuracy", "gap"], keys, "method")
    print(f"Without chance: held-out means over the splits.\n{means.round(4).to_string()}\n")


def multiclass_points(splits=SPLITS):
    for split, kind, shrink in product(splits, ("aware", "blind"), (False, True)):
        fit, new = (columns(rows, "band", "race") for rows in census.split(split))
        model = judge(new[0].argmax(axis=1), new, "term_by_term")
        task = {"split": split, "kind": kind, "shrink": shrink}
        task |= {f"{name}_before": value for name, value in model.items()}
        decided = ours(fit, new, "term_by_term", MANY_CLASSES, kind == "blind", shrink=shrink)
        for tolerance, decisions in zip(MANY_CLASSES, decided, strict=True):
            yield task | {"tolerance": tolerance} | judge(decisions, new, "term_by_term")


def multiclass(options, points=None):
    points = pd.DataFrame(multiclass_points()) if points is None else points
    means = points.drop(columns="split").groupby(["kind", "shrink", "tolerance"]).mean()
    means["lost"] = 100 * (means["accuracy_before"] - means["accuracy"])
    print(f"Five incomes × five races, term by term.\n{means.round(4).to_string()}\n")

    def compare(kind, table):
        for name, shrink in {"ours": False, "ours, shrunk": True}.items():
            table[name] = at_gaps(means.loc[kind, shrink], table["gap"], "lost")
        print(f"{table.round(3).to_string(index=False, na_rep='not reached')}\n")

    stored = pd.read_csv(LINEARPOST_STORED).groupby(["method", "tolerance"]).mean()
    stored["lost"] = 100 * (stored.loc["unrepaired", "accuracy"].item() - stored["accuracy"])
    print("Points of accuracy lost, aware, at the held-out gaps of LinearPost (stored).")
    compare("aware", stored.drop("unrepaired")[["gap", "lost"]].reset_index())
    print("The same at a gap of 0.08, where our target is 0.5.")
    compare("aware", pd.DataFrame({"gap": [0.08]}))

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
        print(f"Points of accuracy lost, {kind}. The year and the features differ.")
        compare(kind, table)


def speed(_):
    fit, new = census.split(0)
    rows = {name: np.concatenate([fit[name], new[name]] * 2) for name in fit}
    scores, y, sex, proxy = columns(rows, "high", "sex")
    scores = scores * (1 - 1e-6 * np.random.default_rng(0).random(len(y)))  # no two rows alike
    weights, race = np.random.default_rng(1).gamma(2, size=len(y)), columns(rows, "high", "race")
    eight = 2 * np.array([0, 1, 3, 2, 3])[race[2]] + sex
    wishes = dict(costs={"fn": 2}, budget=0.6, min_ratio=0.8, min_recall=0.7, no_harm=True)
    cases = {name: ({name: value}, {}) for name, value in wishes.items()}
    cases |= {
        "no option": ({}, {}),
        "threshold": ({"threshold": 0.3, "costs": {"fn": 1}}, {}),
        "sample_weight": ({}, {"sample_weight": weights}),
        "blind": ({"blind": True}, {"proxy": proxy}),
        "blind, five races": ({"blind": True}, {"sensitive_features": race[2], "proxy": race[3]}),
        "all, aware, confidence": (wishes | {"confidence": 0.95}, {"sample_weight": weights}),
        "all, blind": (wishes | {"blind": True}, {"sample_weight": weights, "proxy": proxy}),
        "no chance, eight groups": ({"chance": False}, {"sensitive_features": eight}),
        "the same, all, weighted": (
            wishes | {"chance": False, "confidence": 0.95},
            {"sensitive_features": eight, "sample_weight": weights},
        ),
        "shrink": ({"shrink": True}, {}),
        "blind, confidence": ({"blind": True, "confidence": 0.95}, {"proxy": proxy}),
    }
    print(f"CPU seconds to fit {len(y):,} rows (target: 1, or 2 without chance), median of 3.")
    for name, (options, given) in cases.items():
        rule = fairens.ScorePostProcessor("demographic_parity", 0.02, **options)
        print(f"  {name:24}{timed(rule, scores, y, {'sensitive_features': sex} | given):.2f}")
    scores, y, groups, proxy = columns(fit, "band", "race")
    print(f"Five classes × five races, {len(y):,} rows (target: 10 if blind, 2 if only shrunk).")
    for options in (["blind"], ["shrink"], ["blind", "shrink"]):
        rule = fairens.ScorePostProcessor("term_by_term", 0.02, **dict.fromkeys(options, True))
        given = {"sensitive_features": groups, "proxy": proxy if rule.blind else None}
        print(f"  {', '.join(options):24}{timed(rule, scores, y, given):.2f}")


def timed(rule, scores, y, given):
    times = []
    for _ in range(3):
        start = time.process_time()
        rule.fit(scores, y, **given)
        times.append(time.process_time() - start)
    return np.median(times)


def main():
    parts = {part.__name__: part for part in (binary, chance, multiclass, speed)}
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
