"""What ran where, for the graphs that torch.compile has given to Matlane."""

import collections
import dataclasses
from collections.abc import Mapping


@dataclasses.dataclass(frozen=True)
class Placement:
    """How one graph is run. Print it."""

    source: str
    """The file and line at which the graph starts."""
    calls: int
    """How many calls to the server a run makes."""
    on_server: Mapping[str, int]
    """How many steps there are of each of Matlane's operators."""
    in_pytorch: Mapping[str, int]
    """How many operations stay in PyTorch, by the operator's name and any reason."""

    def __str__(self) -> str:
        lines = [f"{self.source}: {self.calls} call{'s' * (self.calls != 1)}"]
        if self.on_server:
            steps = ", ".join(f"{count} {name}" for name, count in self.on_server.items())
            lines.append(f"  on the server: {steps}")
        lines += [f"  in PyTorch: {count} × {name}" for name, count in self.in_pytorch.items()]
        return "\n".join(lines)


recent: collections.deque[Placement] = collections.deque(maxlen=1024)


def placements() -> list[Placement]:
    """One for each graph that this process has compiled, oldest first, up to the last 1,024."""
    return list(recent)
