"""The summary, and the one archive that holds it with every log and timing."""

import dataclasses
import io
import json
import re
import shlex
import statistics
import tarfile
import time
from collections import defaultdict
from pathlib import Path

from .context import Outcome, Verdict

# A longer log keeps its two ends, so that a process which floods it cannot swell the archive.
MOST_LOG_BYTES = 512 << 10
# More cases than this are not named one by one.
MOST_NAMED_CASES = 8
# A line that a kill or another writer has cut does not match. Without a peer, its time is 0.
TIMING = re.compile(
    r"^timing\t(?P<group>.+)\t(?P<way>.+)\t(?P<case>.+)\t(?P<matlane_us>\d+\.\d+)\t"
    r"(?P<peer_us>\d+\.\d+)\t(?P<peer>.*)\t(?P<target>\d+\.?\d*)\n",
    re.MULTILINE,
)


def shortened(log: Path) -> bytes:
    with log.open("rb") as file:
        if log.stat().st_size <= MOST_LOG_BYTES:
            return file.read(MOST_LOG_BYTES)
        head = file.read(MOST_LOG_BYTES // 2)
        file.seek(-MOST_LOG_BYTES // 2, io.SEEK_END)
        return head + b"\n[the middle is left out]\n" + file.read(MOST_LOG_BYTES // 2)


def sum_up(rows: list[dict[str, str]]) -> str:
    """One group's ratios, beside its target."""
    times = [(float(row["peer_us"]), float(row["matlane_us"])) for row in rows]
    ratios = [peer / ours for peer, ours in times if peer and ours]
    parts = []
    if ratios:
        mean, target = statistics.geometric_mean(ratios), float(rows[0]["target"])
        parts.append(f"{mean:.3g}x, least {min(ratios):.3g}x of {len(ratios)}")
        if target:
            parts.append(f"{'meets' if mean >= target else 'MISSES'} {target:g}x")
    if len(ratios) < len(rows):
        parts.append(f"{len(rows) - len(ratios)} had no peer")
    return "; ".join(parts)


class Report:
    def __init__(self, logs: Path, folder: Path, steps: list[str], rehearsal: bool) -> None:
        self._logs = logs
        self._rehearsal = rehearsal
        self.outcomes = {name: Outcome(Verdict.NOT_RUN, "it was not reached") for name in steps}
        folder.mkdir(parents=True, exist_ok=True)
        self.archive = folder / time.strftime("gpu-check-%Y%m%d-%H%M%S.tar.gz")

    def exit_code(self) -> int:
        verdicts = {outcome.verdict for outcome in self.outcomes.values()}
        return 1 if Verdict.FAILED in verdicts else 2 if Verdict.NOT_RUN in verdicts else 0

    def line(self, step: str) -> str:
        outcome = self.outcomes[step]
        return f"{step:<16} {outcome.verdict:<8} {outcome.seconds:4.0f} s  {outcome.detail}"

    def summary(self) -> str:
        """The verdicts come last, where they survive if only the output's end is kept."""
        groups = defaultdict(list)
        for row in self._timings():
            groups[f"{row['group']}, {row['way']}"].append(row)
        lines = []
        if self._rehearsal:
            lines.append("A rehearsal on the emulation: no GPU was used, and times mean nothing.")
        elif groups:
            lines.append("The best peer's time or memory over Matlane's, as geometric means:")
            lines += [f"{name:<52} {sum_up(rows)}" for name, rows in groups.items()]
        lines.append("")
        for step, outcome in self.outcomes.items():
            lines.append(self.line(step))
            cases = list(outcome.cases.items())
            lines += [f"    {case} {fate}" for case, fate in cases[:MOST_NAMED_CASES]]
            if cases[MOST_NAMED_CASES:]:
                lines.append(f"    and {len(cases) - MOST_NAMED_CASES} more, in results.json")
        if picks := self._picks_to_repeat():
            lines.append(f"\nTo repeat what did not pass: --steps {shlex.join(picks)}")
        return "\n".join(lines) + "\n"

    def save(self) -> None:
        """Replaces the archive in one move, so that there is a whole one at any moment."""
        results = {step: dataclasses.asdict(outcome) for step, outcome in self.outcomes.items()}
        table = [tuple(TIMING.groupindex), *(tuple(row.values()) for row in self._timings())]
        files = {
            "summary.txt": self.summary().encode(errors="replace"),
            "results.json": json.dumps(results, indent=1).encode(),
            "timings.tsv": "".join("\t".join(row) + "\n" for row in table).encode(),
        }
        for log in sorted(self._logs.glob("*/*.log")):
            files[str(log.relative_to(self._logs))] = shortened(log)
        partial = self.archive.with_suffix(".partial")
        with tarfile.open(partial, "w:gz", compresslevel=6) as archive:
            for name, contents in files.items():
                entry = tarfile.TarInfo(f"{self.archive.name.removesuffix('.tar.gz')}/{name}")
                entry.size, entry.mtime = len(contents), int(time.time())
                archive.addfile(entry, io.BytesIO(contents))
        partial.replace(self.archive)

    def _timings(self) -> list[dict[str, str]]:
        rows: list[dict[str, str]] = []
        for log in sorted(self._logs.glob("bench-*/*.log")):
            rows += (row.groupdict() for row in TIMING.finditer(log.read_text(errors="replace")))
        return rows

    def _picks_to_repeat(self) -> list[str]:
        picks = []
        for step, outcome in self.outcomes.items():
            if outcome.only_cases and len(outcome.cases) <= MOST_NAMED_CASES:
                picks += [f"{step}:{case}" for case in outcome.cases]
            elif outcome.verdict != Verdict.PASSED:
                picks.append(step)
        return picks
