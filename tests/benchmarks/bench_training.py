"""Training speed beside the usual loop, and its memory.

    python tests/benchmarks/bench_training.py [adult] [faces] [fashion] [memory] [--turns N]

The usual loop has torch's standard layers, a DataLoader with per-sample transforms, float32,
members one after another, and torch on all cores. Both sides train the same network on the same
rows for the same steps, and then predict the validation rows. To keep this to a few minutes, both
train the CNNs for fewer epochs than the studies do. Neither time includes importing torch; the time
that our workers take to start is printed apart. Faces need FairFace in FAIRENS_DATA.

In each turn we train all ten members, and the usual loop trains two. With fewer than five turns,
its time is scaled up to ten members.
"""

import argparse
import os
import tempfile
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode
from torchvision import transforms

from fairens.datasets import adult, fairface, fashion_mnist
from fairens.errors import InputError
from fairens.training import devices, optimiser, pool, recipes, selection
from fairens.training.ensembles import train
from fairens.training.plan import Examples, Plan, Recipe
from fairens.training.problem import Problem

MEMBERS = 10
PARTS = ["adult", "faces", "fashion", "memory"]
CORES = torch.get_num_threads()
PRECISION = devices.training_precision(torch.device("cpu"))


def adult_plan():
    problem = Problem("income", [], [adult.load()], recipes.ADULT)
    return problem.plan("MLP", recipes.ADULT_NETWORKS["MLP"])


def faces_plan():
    problem = Problem("age", [], [fairface.load(32, True)], replace(recipes.FACES, epochs=1))
    return problem.plan("CNN", recipes.FACE_NETWORKS["CNN"])


def fashion_plan():
    shirts, recipe = fashion_mnist.load(), Recipe(epochs=3)
    plan = Problem("garment", [], [shirts], recipe).plan("CNN", recipes.FASHION_NETWORK)
    different = (shirts.table["pair"] == "different").to_numpy()
    training, validation = (
        replace(part, partnered=different[part.rows]) for part in (plan.training, plan.validation)
    )
    return replace(plan, training=training, validation=validation)


class Samples(torch.utils.data.Dataset):
    def __init__(self, examples, flip=False):
        self.inputs, self.labels = np.load(examples.path)[examples.rows], examples.labels
        self.partnered = examples.partnered
        self.peers = [np.flatnonzero(self.labels == label) for label in (0, 1)]
        flips = [transforms.RandomHorizontalFlip()] if flip else []
        scaling = [transforms.ToTensor(), transforms.Normalize(128 / 255, 64 / 255)]
        self.transform = transforms.Compose(flips + scaling)

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, row):
        sample, label = self.inputs[row], int(self.labels[row])
        if sample.ndim == 1:
            return torch.tensor(sample), label
        if self.partnered is not None:
            partner = np.random.choice(self.peers[label]) if self.partnered[row] else row
            sample = np.concatenate([sample, self.inputs[partner]])
        return self.transform(Image.fromarray(sample[..., 0])), label


def usual_network(network, example):
    layers = []
    if network.normalise:
        layers.append(nn.LayerNorm(example.shape, eps=0.01, elementwise_affine=False))
    for position, (channels, kernel, stride) in enumerate(network.convolutions):
        batch_norm, padding = network.normalise and position > 0, (kernel - stride + 1) // 2
        layers.append(nn.LazyConv2d(channels, kernel, stride, padding, bias=not batch_norm))
        layers += [nn.BatchNorm2d(channels), nn.ReLU()] if batch_norm else [nn.ReLU()]
    layers.append(nn.Flatten())
    for units in network.hidden:
        layers += [nn.LazyLinear(units), nn.ReLU()]
    model = nn.Sequential(*layers, nn.LazyLinear(2))
    model.eval()(example[None])
    return model.train()


class Muon(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        for weight in group["params"]:
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            ahead = weight.grad.lerp(momentum.lerp_(weight.grad, 0.1), 0.9)
            direction = optimiser.orthogonalise(ahead.flatten(1)[None]).reshape(weight.shape)
            weight.mul_(1 - group["lr"] * optimiser.MUON_DECAY).sub_(direction, alpha=group["lr"])


def usual_optimisers(model, kind):
    """Each optimiser, with its share of the learning rate."""
    if kind == "adam":
        return [(torch.optim.Adam(model.parameters()), 1)]
    hidden = [weight for weight in model.parameters() if weight.ndim > 1][:-1]
    rest = [weight for weight in model.parameters() if all(weight is not each for each in hidden)]
    return [(Muon(hidden, {}), 1), (torch.optim.Adam(rest), optimiser.ADAM_BESIDE_MUON)]


def usual_loop(plan):
    """Each member's validation accuracy."""
    training, validation = Samples(plan.training, plan.recipe.flip), Samples(plan.validation)
    loader = DataLoader(training, plan.batch_size, shuffle=True, drop_last=True)
    for seed in range(MEMBERS):
        torch.manual_seed(seed)
        np.random.seed(seed)
        model = usual_network(plan.network, training[0][0])
        optimisers = usual_optimisers(model, plan.recipe.optimiser)
        batches = (batch for _ in range(plan.recipe.epochs) for batch in loader)
        for step, (inputs, labels) in enumerate(batches):
            model.zero_grad()
            nn.functional.cross_entropy(model(inputs), labels).backward()
            rate = optimiser.learning_rate(plan.recipe, step, plan.steps_per_epoch)
            for each, share in optimisers:
                each.param_groups[0]["lr"] = rate * share
                each.step()
        model.eval()
        with torch.no_grad():
            logits = [model(inputs) for inputs, _ in DataLoader(validation, plan.batch_size)]
        yield (torch.cat(logits).argmax(dim=1).numpy() == validation.labels).mean()


def operations(plan):
    """The floating-point operations in all members' forward and backward matrix products."""
    example = Samples(plan.training)[0][0]
    model = usual_network(plan.network, example)
    with FlopCounterMode(display=False) as counter:
        model(example.expand(plan.batch_size, *example.shape)).sum().backward()
    return counter.get_total_flops() * plan.steps_per_epoch * plan.recipe.epochs * MEMBERS


def peak(dtype):
    """The best rate of large matrix products on all cores, in FLOP/s."""
    best = 0
    for size in (512, 1024, 2048):
        matrix = torch.randn(size, size).to(dtype)
        for _ in range(5):
            _, seconds = timed(torch.mm, matrix, matrix)
            best = max(best, 2 * size**3 / seconds)
    return best


def timed(function, *arguments):
    started = time.perf_counter()
    return function(*arguments), time.perf_counter() - started


def ours(plan, runs=1, members=MEMBERS):
    """Train in an empty cache. The rehearsal and the writing of every file are included."""
    with tempfile.TemporaryDirectory() as folder:
        before = os.environ.get("FAIRENS_CACHE", "")
        os.environ.update(FAIRENS_CACHE=folder, FAIRENS_PROGRESS=os.devnull)
        plan = replace(plan, tests=(plan.validation,))
        (trained,) = train([plan], selection.seeds(runs, members))
        os.environ["FAIRENS_CACHE"] = before
    return (trained.probabilities[0].argmax(axis=2) == plan.validation.labels).mean(axis=1)


def brief(plan):
    """One step of a plan: enough to have every worker started."""
    rows = slice(plan.batch_size)
    few = replace(plan.training, rows=plan.training.rows[rows], labels=plan.training.labels[rows])
    few = replace(few, partnered=None)
    return replace(plan, training=few, validation=few, recipe=replace(plan.recipe, epochs=1))


def compare(plan, fastest, turns):
    """The two sides take turns, so that a machine whose speed wanders treats them alike."""
    ours(brief(plan))
    members, usual, usual_seconds, timings = usual_loop(plan), [], 0, []
    for _ in range(turns):
        fast, seconds = timed(ours, plan)
        timings.append(seconds)
        accuracies, seconds = timed(list, islice(members, 2))
        usual, usual_seconds = usual + accuracies, usual_seconds + seconds
    our_seconds, usual_seconds = np.mean(timings), usual_seconds * MEMBERS / len(usual)
    rate = operations(plan) / our_seconds
    return {
        "epochs": plan.recipe.epochs,
        "usual members timed": len(usual),
        "usual, s": f"{usual_seconds:.1f}",
        "ours, s": f"{our_seconds:.1f} ({min(timings):.1f} to {max(timings):.1f})",
        "speed-up": f"{usual_seconds / our_seconds:.1f}",
        "usual accuracy": f"{np.mean(usual):.3f} ± {np.std(usual, ddof=1):.3f}",
        "our accuracy": f"{np.mean(fast):.3f} ± {np.std(fast, ddof=1):.3f}",
        "GFLOP/s": f"{rate / 1e9:.0f}",
        "share of peak": f"{rate / fastest:.0%}",
    }


def worker_megabytes():
    """The most that a worker holds, apart from files that it maps."""
    held = [child.memory_info() for child in psutil.Process().children()]
    return max(each.rss - getattr(each, "shared", 0) for each in held) / 2**20


def memory():
    plan = replace(adult_plan(), recipe=Recipe(epochs=1))
    for runs in (1, 20):
        ours(plan, runs)
        print(f"A worker after {runs * MEMBERS} Adult members: {worker_megabytes():.0f} MB")
    with tempfile.TemporaryDirectory() as folder:
        path, count = Path(folder, "blank.npy"), 2 * psutil.virtual_memory().total // 1024
        np.lib.format.open_memmap(path, "w+", np.uint8, (count, 32, 32, 1))  # sparse on disk
        rows = np.linspace(0, count - 1, 1024, dtype=int)
        spread = Examples(path, "blank", rows, rows % 2)
        ours(Plan("CNN", recipes.FACE_NETWORKS["CNN"], Recipe(1), 2, spread, spread, ()), 1, 2)
        print(
            f"A worker after training on 1,024 rows spread over a {count / 2**20:.0f} GB file, "
            f"twice this machine's memory: {worker_megabytes():.0f} MB"
        )


def main(chosen, turns):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    pool.IDLE_SECONDS = 3600
    fastest = peak(PRECISION)
    print(f"{CORES} cores. Matrix products peak at {fastest / 1e9:.0f} GFLOP/s in {PRECISION},")
    print(f"which fairens trains in here, and at {peak(torch.float32) / 1e9:.0f} in float32.")
    torch.optim.Adam([torch.zeros(1)])  # the first optimiser imports more of torch
    print(f"Starting the workers: {timed(ours, brief(adult_plan()))[1]:.1f} s")
    rows = {}
    for name, make in {"adult": adult_plan, "faces": faces_plan, "fashion": fashion_plan}.items():
        try:
            if name in chosen:
                rows[name] = compare(make(), fastest, turns)
        except InputError as error:
            print(f"Skipping {name}. {error}")
    if rows:
        print(f"\n{MEMBERS} members; validation accuracy is their mean ± standard deviation.")
        print(pd.DataFrame(rows).to_string(), end="\n\n")
    if "memory" in chosen:
        memory()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--turns", type=int, choices=range(1, 6), default=5)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"{unknown} is not among {PARTS}")
    main(arguments.parts or PARTS, arguments.turns)
