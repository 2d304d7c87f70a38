"""The README's figures are those of docs/performance.md."""

import runpy
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FIGURES = runpy.run_path(str(ROOT / "bench/figures.py"))


def test_the_readme_has_the_headlines_of_the_page():
    assert FIGURES["headlines"]() in (ROOT / "README.md").read_text()


def test_a_ratio_has_two_digits():
    ratios = [FIGURES["ratio"](x) for x in (0.064, 0.994, 0.996, 1.26, 9.96, 33.4)]
    assert ratios == ["0.06", "0.99", "1.0", "1.3", "10", "33"]
