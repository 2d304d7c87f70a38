"""Times an epoch of PyG's usual GAT on Cora, accelerated and not."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import figures
import numpy as np
import scipy.io
import torch
import turns
from torch.nn import functional
from torch_geometric.nn import GATConv
from torch_geometric.utils import remove_self_loops

import matlane

TRAIN, DROPOUT, TARGET = slice(0, 140), 0.6, 1


class Gat(torch.nn.Module):  # type: ignore[misc,unused-ignore]
    def __init__(self, words: int, classes: int) -> None:
        super().__init__()
        self.first = GATConv(words, 8, heads=8, dropout=DROPOUT)
        self.second = GATConv(64, classes, concat=False, dropout=DROPOUT)

    def forward(self, x: Any, edge_index: Any) -> Any:
        x = functional.dropout(x, DROPOUT, self.training)
        x = functional.elu(self.first(x, edge_index))
        return self.second(functional.dropout(x, DROPOUT, self.training), edge_index)


def compare(ml: matlane.Client, folder: Path, rounds: int, seed: int) -> None:
    if not (folder / "cora_features.mtx").exists():
        print(f"\nGAT on Cora is skipped, since {folder} has no cora_features.mtx")
        return
    citations = scipy.io.mmread(folder / "cora.mtx", spmatrix=False)
    edges, _ = remove_self_loops(torch.from_numpy(np.array(citations.coords)).long())
    words = scipy.io.mmread(folder / "cora_features.mtx", spmatrix=False).toarray()
    x = functional.normalize(torch.from_numpy(words).float(), p=1)
    labels = torch.from_numpy(np.load(folder / "cora_labels.npy")).long()
    torch.manual_seed(seed)
    eager = Gat(x.size(1), int(labels.max()) + 1)
    models = {"accelerated": matlane.pyg.accelerate(copy.deepcopy(eager), ml), "eager PyG": eager}

    def differentiate(model: Gat) -> list[Any]:
        model.zero_grad()
        loss = functional.cross_entropy(model(x, edges)[TRAIN], labels[TRAIN])
        loss.backward()
        return [loss, *(parameter.grad for parameter in model.parameters())]

    def epochs(model: Gat) -> Callable[[], None]:
        optimizer = torch.optim.Adam(model.train().parameters(), lr=0.005, weight_decay=5e-4)

        def epoch() -> None:
            differentiate(model)
            optimizer.step()

        return epoch

    # Without dropout, whose draws differ.
    torch.testing.assert_close(*(differentiate(model.eval()) for model in models.values()))
    contenders = {name: turns.back_to_back(epochs(model)) for name, model in models.items()}
    ours, theirs = turns.medians(contenders, 3 * rounds).values()
    figures.print_comparison(
        "An epoch of GAT on Cora, accelerated", ours, "eager PyG", theirs, TARGET
    )
