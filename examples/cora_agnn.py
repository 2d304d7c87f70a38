"""Trains an attention graph network (AGNN, Thekumparampil et al. 2018) on Cora.

Every sparse product and softmax, forward and backward, runs on the server. The folder holds
cora.mtx (the citations, with self-loops), cora_features.mtx and cora_labels.npy, in Planetoid's
order: the first 140 papers are for training, the next 500 for validation, the last 1000 for test.
"""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse
import torch
from torch.nn import functional

import matlane

TRAIN, VALIDATE, TEST = slice(0, 140), slice(140, 640), slice(-1000, None)


class Agnn:
    def __init__(self, ml: matlane.Client, folder: Path, hidden: int = 16, layers: int = 2) -> None:
        self.ml = ml
        self.labels = torch.from_numpy(np.load(folder / "cora_labels.npy")).long()
        self.graph = ml.put(scipy.io.mmread(folder / "cora.mtx", spmatrix=False).tocsr())
        words = scipy.io.mmread(folder / "cora_features.mtx", spmatrix=False).tocsr()
        shares = scipy.sparse.diags(1 / np.maximum(words.sum(axis=1), 1)) @ words
        self.features = ml.convert(shares, "csr", dtype="float32")
        self.embed = torch.nn.Linear(words.shape[1], hidden)
        self.temperatures = torch.ones(layers, requires_grad=True)
        self.classify = torch.nn.Linear(hidden, int(self.labels.max()) + 1)

    def parameters(self) -> list[torch.Tensor]:
        return [*self.embed.parameters(), self.temperatures, *self.classify.parameters()]

    def __call__(self, training: bool) -> Any:
        kept = functional.dropout(torch.from_numpy(self.features.values), 0.5, training)
        features = dataclasses.replace(self.features, values=kept)
        h = self.ml.sparse_matmul(features, self.embed.weight.T, self.embed.bias).relu()
        for temperature in self.temperatures:
            unit = functional.normalize(h, dim=1)
            cosines = self.ml.masked_matmul(temperature * unit, unit.T, self.graph)
            h = self.ml.sparse_matmul(self.ml.softmax(cosines), h)
        return self.classify(functional.dropout(h, 0.5, training))


def train(model: Agnn, epochs: int) -> tuple[list[float], float]:
    """Each epoch's loss, and the test accuracy of the epoch with the best validation accuracy."""
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    losses, best, test = [], -1.0, 0.0
    for epoch in range(epochs):
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(training=True)[TRAIN], model.labels[TRAIN])
        torch.autograd.backward(loss)
        optimizer.step()
        losses.append(loss.item())
        with torch.no_grad():
            right = (model(training=False).argmax(dim=1) == model.labels).float()
        if (validation := right[VALIDATE].mean().item()) > best:
            best, test = validation, right[TEST].mean().item()
        if epoch % 20 == 0:
            print(f"epoch {epoch:3}: loss {losses[-1]:.4f}, validation accuracy {validation:.1%}")
    return losses, test


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--server")
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    with matlane.connect(arguments.server) as ml:
        model = Agnn(ml, arguments.folder)
        _, accuracy = train(model, arguments.epochs)
    print(f"test accuracy {accuracy:.1%}, temperatures {model.temperatures.detach().numpy()}")


if __name__ == "__main__":
    main()
