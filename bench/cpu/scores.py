"""Each kernel row's ratio, target and share of the machine's limit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from limits import Limits
from measure import Outcome, Row
from tables import Table, microseconds

MEAN = "geometric mean"
TABLE = Table(
    {
        "Work": "<26",
        "Case": "<19",
        "µs": ">7",
        "GFLOP/s": ">7",
        "Floor, µs": ">9",
        "Share": ">12",
        "Fastest peer": "<19",
        "Ratio": ">5",
        "Target": "<12",
        "+analysis": ">9",
        "Direct MKL": ">10",
    }
)


@dataclass(frozen=True)
class Score:
    """A row's, or the mean of a group's."""

    section: str
    group: str
    name: str
    ratio: float
    target: float | None
    ratio_with_analysis: float | None
    ratio_to_direct: float | None
    outcome: Outcome | None = None

    @property
    def met(self) -> bool:
        return self.target is not None and self.ratio >= self.target

    @property
    def figure(self) -> str:
        """The ratio, rounded down so that a miss never reads as its target."""
        return f"{math.floor(self.ratio * 100) / 100:.2f}"

    def share(self, limits: Limits) -> float | None:
        """A row that beats its floor shows that the probes were disturbed, and counts as 100%."""
        if self.outcome is None:
            return None
        return min(limits.floor(self.outcome.cost)[0] / self.outcome.ours, 1)

    def cells(self, limits: Limits) -> dict[str, str]:
        ratios = {
            "+analysis": self.ratio_with_analysis,
            "Direct MKL": self.ratio_to_direct,
        }
        cells = {title: f"{ratio:.2f}" for title, ratio in ratios.items() if ratio}
        cells |= {"Work": self.group, "Case": self.name, "Ratio": self.figure}
        if self.target:
            cells["Target"] = f"{self.target:g}, {'met' if self.met else 'missed'}"
        if outcome := self.outcome:
            floor, limit = limits.floor(outcome.cost)
            cells["µs"], cells["Floor, µs"] = microseconds(outcome.ours), microseconds(floor)
            cells["Share"] = f"{self.share(limits):.0%} {limit}"
            cells["Fastest peer"] = outcome.best_peer
            if outcome.cost.flops:
                cells["GFLOP/s"] = f"{outcome.cost.flops / outcome.ours / 1e9:.0f}"
        return cells


def of_row(row: Row, outcome: Outcome) -> Score:
    return Score(
        row.section,
        row.group,
        row.name,
        outcome.peer / outcome.ours,
        row.target,
        outcome.with_analysis and outcome.peer / outcome.with_analysis,
        outcome.direct and outcome.direct / outcome.ours,
        outcome,
    )


def of_group(row: Row, scores: Sequence[Score]) -> Score:
    def mean_if_any(ratios: list[float | None]) -> float | None:
        return geometric_mean(filter(None, ratios)) if all(ratios) else None

    return Score(
        row.section,
        row.group,
        MEAN,
        geometric_mean(score.ratio for score in scores),
        row.mean_target if len(scores) == row.group_size else None,
        mean_if_any([score.ratio_with_analysis for score in scores]),
        mean_if_any([score.ratio_to_direct for score in scores]),
    )
