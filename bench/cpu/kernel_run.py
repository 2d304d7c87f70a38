"""Runs the kernels' rows, and makes their tables."""

import re
from argparse import Namespace
from collections.abc import Iterator, Sequence
from itertools import groupby

import blas
import dense_rows
import numpy
import patterns
import scipy
import scores
import sparse_rows
import torch
from limits import Limits
from measure import Row, measure
from ours import Backend
from scores import MEAN, TABLE, Score


def _measure(rows: Sequence[Row], limits: Limits) -> Iterator[Score]:
    for _, members in groupby(rows, lambda row: row.group):
        group = []
        for row in members:
            torch.manual_seed(0)
            group.append(scores.of_row(row, measure(row.make(), limits)))
            yield group[-1]
        if len(group) > 1:
            yield scores.of_group(row, group)


def _is_reported(score: Score) -> bool:
    """Of the sparse rows the page has only the means, and of the others none."""
    return (score.name == MEAN) == (score.section in ("sparse", "variants"))


def run(
    arguments: Namespace, backend: Backend, machine: str, wanted: re.Pattern[str]
) -> dict[str, str]:
    """Prints the rows that match, and gives the page's blocks by name."""
    libraries = blas.Libraries(arguments.build, arguments.threads)
    versions = [f"{module.__name__} {module.__version__}" for module in (torch, numpy, scipy)]
    peers = ", ".join(versions + libraries.versions)
    print("Peers:", peers)
    rows = [
        *sparse_rows.rows(backend, patterns.standard(arguments.data), arguments.variants),
        *dense_rows.rows(backend, libraries),
    ]
    rows = [row for row in rows if wanted.search(f"{row.group}/{row.name}")]
    if not rows:
        raise SystemExit(f"no row matches {wanted.pattern!r}")

    limits = Limits(backend)
    TABLE.print_heading()
    reported: dict[str, list[Score]] = {}
    for score in _measure(rows, limits):
        TABLE.print(score.cells(limits))
        if _is_reported(score):
            reported.setdefault(score.section.replace("variants", "sparse"), []).append(score)
    print(f"\n{limits}")

    blocks = {"machine": f"- {machine}.\n- Peers: {peers}.\n- {limits}"}
    for section, members in reported.items():
        blocks[section] = TABLE.markdown([score.cells(limits) for score in members])
    return blocks
