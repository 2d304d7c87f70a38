"""Draws each row's ratio, target and share of the machine's limit, as SVG."""

import math
from collections.abc import Iterator, Sequence
from html import escape
from itertools import groupby

from limits import Limits
from scores import MEAN, Score

# In pixels. The x positions are within a panel.
PANEL_WIDTH, LINE, TOP = 470, 15, 84
LABEL_END, RATIO_START, RATIO_WIDTH, SHARE_START, SHARE_WIDTH = 140, 150, 200, 372, 56
# The ratio's axis is logarithmic. A bar beyond it is cut, but its figure is not.
LOWEST, HIGHEST, TICKS = 0.5, 32, (0.5, 1, 2, 4, 8, 16)

# The chart has its own background, so it is legible even on a page of the other scheme.
STYLE = """
text { font: 11px sans-serif; fill: #1f2328 }
.bold { font-weight: bold }
.page { fill: #fff } .track { fill: #e4e8ec } .mark { fill: #1f2328 }
.met { fill: #3b8bd9 } .missed { fill: #e8801a } .plain { fill: #8c959f }
@media (prefers-color-scheme: dark) {
  text, .mark { fill: #e6edf3 } .page { fill: #0d1117 } .track { fill: #30363d }
}
"""


def _text(x: float, y: float, words: str, anchor: str = "start", bold: bool = False) -> str:
    """Centred on `y`."""
    style = f'text-anchor="{anchor}"' + ' class="bold"' * bold
    return f'<text x="{x:.0f}" y="{y + 4:.0f}" {style}>{escape(words)}</text>'


def _bar(start: float, end: float, y: float, style: str, height: float = 9) -> str:
    """Centred on `y`."""
    place = f'x="{min(start, end):.1f}" y="{y - height / 2:.1f}"'
    return f'<rect {place} width="{abs(end - start):.1f}" height="{height}" class="{style}"/>'


def _x(ratio: float) -> float:
    fraction = math.log(ratio / LOWEST) / math.log(HIGHEST / LOWEST)
    return RATIO_START + RATIO_WIDTH * min(max(fraction, 0), 1)


def _line(score: Score, limits: Limits, y: float) -> Iterator[str]:
    style = "plain" if score.target is None else "met" if score.met else "missed"
    yield _text(LABEL_END, y, score.name, "end", bold=score.name == MEAN)
    yield _bar(_x(1), _x(score.ratio), y, style)
    if score.target:
        yield _bar(_x(score.target) - 1, _x(score.target) + 1, y, "mark", 13)
    figure_x = _x(max(1, score.ratio, score.target or 1)) + 5
    yield _text(figure_x, y, score.figure, bold=score.name == MEAN)
    if share := score.share(limits):
        yield _bar(SHARE_START, SHARE_START + SHARE_WIDTH, y, "track")
        yield _bar(SHARE_START, SHARE_START + SHARE_WIDTH * share, y, "plain")
        yield _text(SHARE_START + SHARE_WIDTH + 4, y, f"{share:.0%}")


def _panel(scores: Sequence[Score], limits: Limits) -> tuple[list[str], int]:
    """Its elements, and where it ends."""
    elements, y = [], TOP
    for group, members in groupby(scores, lambda score: score.group):
        elements.append(_text(12, y, group, bold=True))
        for score in members:
            elements += _line(score, limits, y := y + LINE)
        y += LINE + 4
    axis = [
        _text(RATIO_START + RATIO_WIDTH / 2, TOP - 34, "fastest peer's time / Matlane's", "middle"),
        _text(SHARE_START, TOP - 34, "share of the"),
        _text(SHARE_START, TOP - 18, "machine's limit"),
    ]
    for tick in TICKS:
        middle, height = (TOP + y) / 2 - 10, y - TOP
        style = "plain" if tick == 1 else "track"
        axis.append(_bar(_x(tick) - 0.5, _x(tick) + 0.5, middle, style, height))
        axis.append(_text(_x(tick), TOP - 18, f"{tick}×", "middle"))
    return axis + elements, y


def svg(panels: Sequence[Sequence[Score]], limits: Limits) -> str:
    elements, height = [], 0
    for i, scores in enumerate(panels):
        panel, bottom = _panel(scores, limits)
        elements += [f'<g transform="translate({i * PANEL_WIDTH})">', *panel, "</g>"]
        height = max(height, bottom)
    legend = {
        "met": "target met",
        "missed": "target missed",
        "plain": "no target",
        "mark": "target",
    }
    for i, (style, words) in enumerate(legend.items()):
        x = 12 + 115 * i
        elements.append(_bar(x + 16 * (style == "mark"), x + 18, 18, style, 11))
        elements.append(_text(x + 24, 18, words))
    elements.append(_text(PANEL_WIDTH + 12, 18, "A bar that points left loses to a peer."))
    width = PANEL_WIDTH * len(panels)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" role="img">',
            "<title>Matlane's kernels beside their fastest peers</title>",
            f"<style>{STYLE}</style>",
            f'<rect width="{width}" height="{height}" rx="6" class="page"/>',
            *elements,
            "</svg>\n",
        ]
    )
