"""Each kernel row's ratio, target and share of the machine's limit."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from figures import Table, microseconds, ratio
from limits import Limits
from measure import Outcome, Row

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
        "New operands": ">12",
        "Target": "<12",
    },
    unpublished=["Target"],
)


@dataclass(frozen=True)
class Score:
    """A row's, or the mean of a group's."""

    section: str
    group: str
    name: str
    ratio: float
    target: float | None
    ratio_when_new: float | None
    outcome: Outcome | None = None

    def share(self, limits: Limits) -> float | None:
        """A row that beats its floor shows that the probes were disturbed, and counts as 100%."""
        if self.outcome is None:
            return None
        return min(limits.floor(self.outcome.cost)[0] / self.outcome.ours, 1)

    def cells(self, limits: Limits) -> dict[str, str]:
        cells = {"Work": self.group, "Case": self.name, "Ratio": ratio(self.ratio)}
        if self.ratio_when_new:
            cells["New operands"] = ratio(self.ratio_when_new)
        if self.target:
            cells["Target"] = f"{self.target:g}, {'met' if self.ratio >= self.target else 'missed'}"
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
        outcome.when_new and outcome.peer / outcome.when_new,
        outcome,
    )


def of_group(row: Row, scores: Sequence[Score]) -> Score:
    when_new = [score.ratio_when_new for score in scores if score.ratio_when_new]
    mean = geometric_mean(score.ratio for score in scores)
    return Score(
        row.section, row.group, MEAN, mean, None, geometric_mean(when_new) if when_new else None
    )
