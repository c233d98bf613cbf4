"""``fairens.train`` beside a plain loop over the same ``fit``.

    python tests/benchmarks/bench_fit.py

Both sides train ten MLPs on Adult and predict the other rows. The plain loop has torch on all
cores, as it would in a notebook. Its time leaves out importing torch, which our first call pays
for again in each worker.
"""

import os
import tempfile
import time

import numpy as np
import torch
from torch import nn

import fairens
from fairens.datasets import adult

MEMBERS = 10
inputs, table = adult.features()
X = torch.tensor(inputs.to_numpy())
labels = table["income"].cat.codes.to_numpy(np.int64)
is_training = np.array(table["split"] == "train")


def fit(X, y):
    y = torch.as_tensor(y)
    network = nn.Sequential(
        nn.Linear(X.shape[1], 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2)
    )
    optimiser = torch.optim.Adam(network.parameters())
    for _ in range(20):
        for batch in torch.randperm(len(X)).split(256):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(X[batch]), y[batch]).backward()
            optimiser.step()
    return network


def plain_loop():
    members = []
    for seed in range(MEMBERS):
        torch.manual_seed(seed)
        network = fit(X[is_training], labels[is_training]).eval()
        with torch.no_grad():
            members.append(network(X[~is_training]).softmax(dim=1).numpy())
    return np.array(members)


def ours(seed=0):
    options = {"sensitive_features": table["sex"], "split": table["split"], "seed": seed}
    return fairens.train(fit, X, table["income"], members=MEMBERS, **options).probabilities[0]


def main():
    ways = {
        "plain loop": plain_loop,
        "first call, which starts the workers": ours,
        "a later call": lambda: ours(seed=1),
        "cached": ours,
    }
    timings = []
    print(f"{MEMBERS} members on {torch.get_num_threads()} cores")
    for name, way in ways.items():
        started = time.perf_counter()
        probabilities = way()
        timings.append(seconds := time.perf_counter() - started)
        accuracy = (probabilities.argmax(axis=2) == labels[~is_training]).mean()
        print(f"{name:40}{seconds:6.2f} s{timings[0] / seconds:8.2f}×   accuracy {accuracy:.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(FAIRENS_CACHE=folder, FAIRENS_PROGRESS=os.devnull)
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        main()
