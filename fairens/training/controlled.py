"""The controlled experiment of the ensembles paper (§6), under both ways of testing it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairens.core.predictions import Predictions
from fairens.training.ensembles import train
from fairens.training.plan import Examples, Network, Seed
from fairens.training.problem import Problem

EXAMPLES = 4


@dataclass(frozen=True, eq=False)
class Controlled:
    """The same members on the same test rows, whose lower images are chosen in two ways.

    Attributes:
        shared: Every member sees the same partner for a row.
        redrawn: Each member draws its own partner, as in the paper's code.
        examples: For each (group, class), the first few test inputs: uint8 (example, 56, 28).
    """

    shared: Predictions
    redrawn: Predictions
    examples: dict[tuple[str, str], np.ndarray]


def run(
    problem: Problem, network: Network, seeds: Sequence[Sequence[Seed]], scheduler: str
) -> Controlled:
    """Train on pairs of images, and predict the test rows both ways."""
    (dataset,) = problem.datasets
    is_different = (dataset.table["pair"] == "different").to_numpy()

    def paired(examples: Examples) -> Examples:
        return replace(examples, partnered=is_different[examples.rows])

    plan = problem.plan("CNN", network)
    validation, test = map(paired, plan.tests)
    tests = validation, test, replace(test, redraw=True)
    plan = replace(plan, training=paired(plan.training), validation=validation, tests=tests)
    (trained,) = train([plan], seeds, scheduler, dataset.name)

    held_out, *protocols = np.split(trained.probabilities, [len(validation), -len(test)], axis=2)
    shared, redrawn = (
        problem.predictions(np.concatenate([held_out, part], axis=2)).only(dataset.name)
        for part in protocols
    )
    images, sources = dataset.inputs[..., 0], test.sources_to_predict(seeds[0][0])
    groups = dataset.table.iloc[test.rows].groupby(["pair", problem.target], observed=True)
    examples = {
        group: np.array([np.vstack(images[pair]) for pair in sources[positions[:EXAMPLES]]])
        for group, positions in groups.indices.items()
    }
    return Controlled(shared, redrawn, examples)
