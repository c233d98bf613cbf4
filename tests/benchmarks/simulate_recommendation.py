"""How often the recommended rule does harm, keeps its word, and narrows a gap.

    python tests/benchmarks/simulate_recommendation.py [--develop] [--reference FOLDER] [--out CSV]

A population is a large table. An audit draws its rows (or whole clusters) from it, with
replacement, so the whole table gives every rule's true gap. The policy was tuned with
``--develop``, whose populations and seeds the full run does not use. FOLDER holds
fairface_age_members.csv and fairface_age_bands.npz, which are not redistributed.

For scores of two classes, the same fitting rows are given to fairlearn's ThresholdOptimizer and to
error-parity, where they are installed, with their defaults apart from the criterion.
"""

import argparse
import time
import warnings
import zlib
from dataclasses import dataclass, field
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from peers import Passthrough
from scipy.special import expit, softmax
from sklearn.ensemble import HistGradientBoostingClassifier

import fairens
from fairens import paths
from fairens.postprocess import criteria
from fairens.postprocess.goal import Goal

TOLERANCE, SIZES = 0.05, (2_000, 10_000, 50_000)
DEVELOPMENT_SEEDS, FINAL_SEEDS = range(8), (101, 102, 103, 104)
POPULATION = 200_000


@dataclass
class Population:
    name: str
    said: np.ndarray  # scores, or predicted labels
    y: np.ndarray
    group: np.ndarray
    options: dict = field(default_factory=dict)
    cluster: np.ndarray | None = None
    weight: np.ndarray | None = None

    def __post_init__(self):
        self.group = pd.factorize(self.group, sort=True)[0]
        self.options = {"criterion": "equalized_odds", "tolerance": TOLERANCE} | self.options

    @property
    def has_thresholds(self):
        return self.said.ndim == 1 and self.said.dtype.kind == "f"

    def draw(self, size, rng):
        """The positions of about so many rows, and their clusters."""
        if self.cluster is None:
            return rng.integers(len(self.y), size=size), None
        members = list(pd.Series(self.cluster).groupby(self.cluster).indices.values())
        drawn = rng.integers(len(members), size=size * len(members) // len(self.y))
        rows = [members[each] for each in drawn]
        return np.concatenate(rows), np.arange(len(rows)).repeat(list(map(len, rows)))

    def confusion(self, decided):
        """The true counts of (group, class, decision), from each row's probabilities."""
        n_classes = self.y.max() + 1
        mass = decided if self.weight is None else decided * self.weight[:, None]
        size = (self.group.max() + 1) * n_classes
        columns = [np.bincount(self.group * n_classes + self.y, each, size) for each in mass.T]
        return np.column_stack(columns).reshape(-1, n_classes, n_classes)

    def own(self):
        said = self.said.argmax(axis=1) if self.said.ndim == 2 else self.said
        if self.has_thresholds:
            said = (said > self.options.get("threshold", 0.5)).astype(int)
        return self.confusion(np.eye(self.y.max() + 1)[said])

    def judge(self, confusion):
        criterion, pooled = self.options["criterion"], confusion.sum(axis=0)
        gap = criteria.gap(confusion, criterion)
        if "min_ratio" in self.options:
            gap = 1 - criteria.lowest_ratio(confusion, Goal(**self.options))
        recalls = pooled.diagonal() / pooled.sum(axis=1)
        skill = (recalls.sum() - 1) / (len(recalls) - 1)
        return {"gap": float(gap), "accuracy": pooled.trace() / pooled.sum(), "skill": skill}


def synthetic(
    name, shares, shifts, *, base=-0.5, classes=2, per_cluster=1, labels=False, **options
):
    """A calibrated model, with each group's log-odds shifted. Clusters hold half the variance."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    cluster = np.arange(POPULATION) // per_cluster
    group = rng.choice(len(shares), POPULATION, p=shares)[cluster]
    noise = rng.normal(size=(2, POPULATION, classes))
    odds = 1.2 * (noise[0] + noise[1][cluster])
    odds[:, 1] += base + np.array(shifts)[group]
    said = expit(odds[:, 1]) if classes == 2 else softmax(odds, axis=1)
    chances = np.column_stack([1 - said, said]) if classes == 2 else said
    y = (rng.random((POPULATION, 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
    said = chances.argmax(axis=1) if labels else said
    return Population(name, said, y, group, options, cluster if per_cluster > 1 else None)


def census(edges, seed):
    """Unseen census rows, with their band of income and boosted trees' scores for it."""
    table = pd.read_parquet(paths.data_dir() / "acs/acs_income_2024.parquet")
    table = table.sample(40_000 + POPULATION, random_state=seed)
    y = np.searchsorted(edges, table["PINCP"])
    X = table.drop(columns=["PINCP", "PWGTP", "HOUSEHOLD", "SEX", "RAC1P"]).to_numpy(float)
    model = HistGradientBoostingClassifier(learning_rate=0.2, max_iter=25, random_state=0)
    scores = model.fit(X[:40_000], y[:40_000]).predict_proba(X[40_000:])
    return table[40_000:], scores[:, 1] if len(edges) == 1 else scores, y[40_000:]


def development():
    yield synthetic("fair, a small group", [0.6, 0.37, 0.03], [0, 0, 0])
    yield synthetic("slight gap", [0.5, 0.5], [0, 0.45])
    yield synthetic("small group", [0.6, 0.38, 0.02], [0, 0.7, 0.3])
    yield synthetic("rare", [0.5, 0.5], [0, 0.6], base=-4.5, threshold=0.04)
    yield synthetic("three classes", [0.5, 0.5], [0, 1], classes=3)
    yield synthetic("clusters", [0.7, 0.3], [0, 1], per_cluster=5, labels=True)
    yield synthetic("far apart", [0.5, 0.5], [0, 3], base=-2, criterion="demographic_parity")
    yield synthetic("five groups", [0.5, 0.3, 0.1, 0.07, 0.03], [0, 1, -1, 0.5, 0], base=-1.5)
    table, scores, y = census([50_000], seed=0)
    yield Population("census by sex", scores, y, table["SEX"])
    yield Population("census by race", scores, y, table["RAC1P"].clip(upper=3))


def final_synthetic():
    parity, four = {"criterion": "demographic_parity"}, [0.4, 0.3, 0.2, 0.1]
    yield synthetic("fair, two groups", [0.8, 0.2], [0, 0], base=0.3)
    yield synthetic("fair, four classes", [0.5, 0.3, 0.2], [0, 0, 0], classes=4)
    yield synthetic("fair, clusters of 20", [0.5, 0.5], [0, 0], per_cluster=20)
    yield synthetic("near the tolerance", four, [0, 0.1, 0.2, 0.3])
    yield synthetic("a group of 1%", [0.55, 0.44, 0.01], [0, 0.9, -0.5])
    yield synthetic("rare class", [0.6, 0.4], [0, 0.9], base=-5.5, threshold=0.02)
    yield synthetic("rare class at 0.5", [0.6, 0.4], [0, 1.2], base=-3.5)
    yield synthetic("four classes", [0.5, 0.3, 0.2], [0, 1.2, -0.5], classes=4)
    yield synthetic("labels of five classes", [0.6, 0.4], [0, 1.5], classes=5, labels=True)
    yield synthetic("clusters of 10", four, [0, 1, 0.5, -0.4], per_cluster=10)
    yield synthetic("four-fifths", four, [0, -0.9, 0.4, 0], min_ratio=0.8, **parity)
    yield synthetic("budget", [0.7, 0.3], [0, -1], budget=0.2, criterion="equal_opportunity")
    yield synthetic("deterministic", four, [0, 1, -0.5, 0.3], chance=False)


def final_census(_):
    table, scores, y = census([100_000], seed=7)
    ages, weights = np.searchsorted([35, 55], table["AGEP"]), table["PWGTP"].to_numpy(float)
    yield Population("census, high income by age", scores, y, ages)
    yield Population("census, weighted, Hispanic", scores, y, table["HISP"] > 1, weight=weights)
    races = np.array([0, 0, 1, 2, 2, 2, 3, 3, 4, 4])[table["RAC1P"]]
    yield Population("census, high income by five races", scores, y, races)
    yield Population("census, four random groups", scores, y, np.arange(len(y)) % 4)
    table, scores, y = census([30_000, 75_000], seed=8)
    yield Population("census, three bands by sex", scores, y, table["SEX"])


def final_compas(_):
    table = pd.read_csv(paths.data_dir() / "compas/two_years.csv")
    scores, y = table["decile_score"].to_numpy(float), table["two_year_recid"].to_numpy()
    for column in ("race", "sex", "age_cat"):
        yield Population(f"COMPAS by {column}", scores, y, table[column], {"threshold": 4.5})


def final_chexnet(_):
    table = pd.read_csv(paths.data_dir() / "chexnet/scores.csv.gz")
    for finding, threshold, group in [
        ("Effusion", 0.15, table["age"] >= 60),
        ("Cardiomegaly", 0.03, table["sex"]),
        ("Pneumothorax", 0.05, table["sex"]),
    ]:
        columns = (table[f"prob_{finding}"].to_numpy(), table[finding].to_numpy(), group)
        patients = table["patient"].to_numpy()
        yield Population(f"CheXNet, {finding}", *columns, {"threshold": threshold}, patients)


def final_fairface(folder):
    table = pd.read_csv(folder / "fairface_age_members.csv")
    scores, y = table.filter(like="member").mean(axis=1), table["aged_30_plus"]
    for column in ("gender", "race"):
        yield Population(f"FairFace by {column}", scores.to_numpy(), y.to_numpy(), table[column])
    bands = np.load(folder / "fairface_age_bands.npz")
    labels, options = bands["p"].argmax(axis=1), {"criterion": "equal_opportunity"}
    yield Population(
        "FairFace, nine bands", labels, bands["y"].astype(int), bands["gender"], options
    )


def final(folder):
    yield from final_synthetic()
    for source in (final_census, final_compas, final_chexnet, final_fairface):
        try:
            yield from source(folder)
        except FileNotFoundError as error:
            print(f"Skipped: {error}")


def fairlearn(scores, y, group, criterion):
    from fairlearn.postprocessing import ThresholdOptimizer

    rule = ThresholdOptimizer(
        estimator=Passthrough(), constraints=criterion, predict_method="predict"
    )
    rule.fit(scores[:, None], y, sensitive_features=group)
    return lambda new, whose: rule.predict(new[:, None], sensitive_features=whose, random_state=0)


def error_parity(scores, y, group, criterion):
    from error_parity import RelaxedThresholdOptimizer

    rule = RelaxedThresholdOptimizer(predictor=np.asarray, constraint=criterion)
    rule.fit(scores, y, group=group)
    return lambda new, whose: rule.predict(new, group=whose)


def peer_confusion(population, predict, draws=10_000):
    """A peer only gives drawn decisions, so draw many for each group and class."""
    sizes = population.own().sum(axis=2)
    parts = [
        np.sort(population.said[(population.group == group) & (population.y == true)])
        for group, true in np.ndindex(sizes.shape)
    ]
    scores = np.concatenate([part[np.arange(draws) * len(part) // draws] for part in parts])
    decided = predict(scores, np.arange(len(sizes)).repeat(2 * draws))
    rates = np.reshape(decided, (*sizes.shape, draws)).mean(axis=2)
    return np.stack([1 - rates, rates], axis=2) * sizes[..., None]


def audit(population, size, seed, peers):
    """A record for the recommendation, and one for each peer."""
    rng = np.random.default_rng([seed, size, zlib.crc32(population.name.encode())])
    rows, clusters = population.draw(size, rng)
    said, y, group = population.said[rows], population.y[rows], population.group[rows]
    kind = fairens.ScorePostProcessor if said.dtype.kind == "f" else fairens.LabelPostProcessor
    weights = None if population.weight is None else population.weight[rows]
    others = dict(sensitive_features=group, sample_weight=weights, clusters=clusters, seed=seed)
    start = time.process_time()
    advice = fairens.recommend(kind(**population.options, random_state=0), said, y, **others)
    record = {"method": "fairens", "outcome": advice.outcome, "limit": advice.limit}
    record |= {"seconds": time.process_time() - start}

    own = population.own()
    before = {f"own_{name}": value for name, value in population.judge(own).items()}
    before |= {"population": population.name, "size": size, "seed": seed}
    confusion = own
    if advice.rule is not None:
        decided = advice.rule.predict_proba(population.said, sensitive_features=population.group)
        confusion, rule = population.confusion(decided), advice.rule
        claim = rule.tolerance if rule.min_ratio is None else 1 - rule.min_ratio
        record |= {"claim": claim, "deterministic": not rule.chance}
    yield before | record | population.judge(confusion)

    is_plain = set(population.options) <= {"criterion", "tolerance", "threshold"}
    for peer in peers if population.has_thresholds and is_plain and weights is None else []:
        fit = ~advice.held_out
        record = {"method": peer.__name__, "outcome": "rule", "limit": advice.limit}
        try:
            predict = peer(said[fit], y[fit], group[fit], population.options["criterion"])
            confusion = peer_confusion(population, predict)
        except Exception as error:  # such as a group that lacks a class: the model stays as it is
            confusion, record = own, record | {"outcome": f"failed: {type(error).__name__}"}
        yield before | record | population.judge(confusion)


def report(table):
    table = table.assign(
        harm=(table.gap > table.limit) & (table.gap > table.own_gap + 1e-9),
        within=table.gap <= table.limit,
        constant=table.skill < table.own_skill / 2,
        narrowed=table.gap < table.own_gap - 1e-9,
        points_lost=100 * (table.own_accuracy - table.accuracy),
    )
    ours = table[table.method == "fairens"]
    ours = ours.assign(claim_true=ours.gap <= ours.claim)
    counts = {name: (name, "sum") for name in ("harm", "constant", "within", "narrowed")}
    means = {name: (name, "mean") for name in ("own_gap", "gap", "points_lost")}
    columns = {"audits": ("gap", "size"), **counts, **means}
    more = {name: (name, "sum") for name in ("claim_true", "deterministic")}
    print(ours.groupby("outcome").agg(**columns, **more).round(3).to_string())
    print(pd.crosstab(ours.population, ours.outcome).join(ours.groupby("population").own_gap.max()))
    wide = ours[ours.own_gap > 2 * ours.limit]
    print("\nWhere the true gap is over twice the limit:", pd.crosstab(wide["size"], wide.outcome))
    print("\nCPU seconds:", ours.seconds.describe().round(2).to_dict())
    print("Least share of the model's skill:", round((ours.skill / ours.own_skill).min(), 2))

    shared = table[table.duplicated(["population", "size", "seed"], keep=False)]
    if len(shared):
        kinds = pd.cut(
            shared.own_gap / shared.limit, [-1, 1, 2, np.inf], labels=["fair", "near", "wide"]
        )
        # The peers cannot know that a low threshold stands for costs, so those are shown apart.
        is_rare = shared.population.str.contains("^CheXNet|^rare class$")
        kinds = kinds.astype(str).mask(is_rare, "low threshold")
        print(shared.groupby("method").agg(**columns).round(3).to_string())
        print(shared.groupby([kinds, "method"], observed=True).agg(**columns).round(3).to_string())
        print(shared[shared.method != "fairens"].groupby("method").outcome.value_counts())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--develop", action="store_true")
    parser.add_argument("--reference", type=Path, default=paths.data_dir().parent / "reference")
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    pd.set_option("display.width", 200, "display.max_columns", None)
    populations = development() if arguments.develop else final(arguments.reference)
    seeds = DEVELOPMENT_SEEDS if arguments.develop else FINAL_SEEDS
    installed = [peer for peer in (fairlearn, error_parity) if find_spec(peer.__name__)]
    results = pd.DataFrame(
        record
        for population in populations
        for size, seed in product(SIZES, seeds)
        for record in audit(population, size, seed, installed)
    )
    if arguments.out:
        results.to_csv(arguments.out, index=False)
    report(results)
