"""A study's training speed beside the usual loop, and a worker's memory.

    python tests/benchmarks/bench_training.py [adult] [faces] [memory]

The usual loop has a DataLoader with per-sample transforms, float32, members one after another, and
torch on all cores. Both sides train the same network with the same optimiser for the same steps,
and predict the other rows. The usual loop trains two members, and its time is scaled up to ten.
Faces train for one epoch, and need FairFace in FAIRENS_DATA. The workers are started beforehand.
"""

import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms

from fairens import studies
from fairens.datasets import adult, fairface
from fairens.datasets.dataset import Dataset
from fairens.training import loop

MEMBERS, USUAL_MEMBERS = 10, 2
MLP, CNN = studies.ADULT_NETWORKS["MLP"], studies.FACE_NETWORKS["CNN"]
ONE_EPOCH = replace(studies.FACES, epochs=1)


class Samples(torch.utils.data.Dataset):
    def __init__(self, problem, is_training):
        (data,) = problem.datasets
        rows = np.flatnonzero((data.table["split"] == "train") == is_training)
        self.inputs, self.labels = data.inputs[rows], data.table[problem.target].cat.codes[rows]
        self.labels = self.labels.to_numpy(np.int64)
        flips = [transforms.RandomHorizontalFlip()] if is_training else []
        scaling = [transforms.ToTensor(), transforms.Normalize(128 / 255, 64 / 255)]
        self.transform = transforms.Compose(flips + scaling)

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, row):
        if (sample := self.inputs[row]).ndim == 1:
            return torch.tensor(sample), self.labels[row]
        return self.transform(Image.fromarray(sample[..., 0])).movedim(0, 2), self.labels[row]


def usual(problem, network):
    """The members' mean accuracy."""
    recipe, accuracies = problem.recipe, []
    training, others = Samples(problem, True), Samples(problem, False)
    loader = DataLoader(training, recipe.batch_size, shuffle=True, drop_last=True)
    for seed in range(USUAL_MEMBERS):
        torch.manual_seed(seed)
        model = loop.build(network, training.inputs.shape[1:], 2)
        parameters = list(model.parameters())
        optimiser = loop.Optimiser(recipe.optimiser, parameters, torch.float32)
        for step, (inputs, labels) in enumerate(b for _ in range(recipe.epochs) for b in loader):
            gradients = torch.autograd.grad(
                nn.functional.cross_entropy(model(inputs), labels), parameters
            )
            optimiser.step(gradients, loop.learning_rate(recipe, step, len(loader)))
        with torch.no_grad():
            logits = [model.eval()(inputs) for inputs, _ in DataLoader(others, recipe.batch_size)]
        accuracies.append((torch.cat(logits).argmax(dim=1).numpy() == others.labels).mean())
    return np.mean(accuracies)


def ours(problem, network):
    predictions = problem.ensembles(network, members=MEMBERS)
    return (predictions.probabilities.argmax(axis=3) == predictions.labels).mean()


def compare(name, problem, network):
    ours(replace(problem, most_rows=512), network)
    for way, members in [(ours, MEMBERS), (usual, USUAL_MEMBERS)]:
        started = time.perf_counter()
        accuracy = way(problem, network)
        seconds = (time.perf_counter() - started) * MEMBERS / members
        print(f"{name:8}{way.__name__:8}{seconds:7.1f} s   accuracy {accuracy:.3f}")


def memory(folder):
    path, count = Path(folder, "blank.npy"), 2 * psutil.virtual_memory().total // 1024
    np.lib.format.open_memmap(path, "w+", np.uint8, (count, 32, 32, 1))  # sparse on disk
    turn = np.arange(count, dtype=np.int32) % 7
    columns = {"y": (turn % 2, ["no", "yes"]), "split": (turn // 6, ["train", "test"])}
    table = pd.DataFrame({k: pd.Categorical.from_codes(*v) for k, v in columns.items()})
    table["group"] = pd.Categorical.from_codes(np.arange(count) * 2 // count, ["a", "b"])
    blank = Dataset("blank", path, table, "blank")
    studies.Problem("y", ["group"], [blank], ONE_EPOCH, most_rows=1024).ensembles(CNN, members=2)
    held = [child.memory_info() for child in psutil.Process().children()]
    most = max(each.rss - getattr(each, "shared", 0) for each in held) / 2**20
    print(f"A worker holds {most:.0f} MB after rows spread over a {count / 2**20:.0f} GB file")


if __name__ == "__main__":
    chosen = sys.argv[1:] or ["adult", "faces", "memory"]
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(FAIRENS_CACHE=cache, FAIRENS_PROGRESS=os.devnull, CUDA_VISIBLE_DEVICES="")
        if "adult" in chosen:
            compare("adult", studies.Problem("income", ["sex"], [adult.load()], studies.ADULT), MLP)
        if "faces" in chosen:
            faces = fairface.load(32, grey=True)
            compare("faces", studies.Problem("age", ["gender"], [faces], ONE_EPOCH), CNN)
        if "memory" in chosen:
            memory(cache)
