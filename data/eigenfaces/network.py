"""The members of the study "eigenfaces". These are notebook 01's lines, and a test keeps them so.

The cache knows a function by what it says. So the study finds the very members that 01 trained.
"""

import numpy as np
import torch
from torch import nn


def network(n_features: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(n_features, 128),
        nn.ReLU(),
        nn.Linear(128, 128),
        nn.ReLU(),
        nn.Linear(128, 2),
    )


def learn(model: nn.Module, X: np.ndarray, y: np.ndarray, epochs: int = 10) -> nn.Module:
    X, y = torch.tensor(X), torch.tensor(y).long()
    optimiser = torch.optim.Adam(model.parameters(), lr=0.003, fused=True)
    for _ in range(epochs):
        for batch in torch.randperm(len(X)).split(256):
            loss = nn.functional.cross_entropy(model(X[batch]), y[batch])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return model.eval()


def fit(X: np.ndarray, y: np.ndarray) -> nn.Module:
    return learn(network(X.shape[1]), X, y)
