"""Runs the code in the manual."""

import re

from servers import ROOT


def python_blocks(page):
    return _blocks((ROOT / "docs" / page).read_text())


def _blocks(text):
    return re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)


def run_section(page, heading, names):
    """Runs the Python blocks from a heading to the next of level 2, with the variables `names`."""
    text = (ROOT / "docs" / page).read_text()
    section = re.search(rf"^##? {re.escape(heading)}\n(.*?)(?=^## |\Z)", text, re.M | re.S)
    assert section and _blocks(section[1]), f"{page} has no code under {heading!r}"
    for block in _blocks(section[1]):
        exec(compile(block, page, "exec"), names)


def run_page(page, without):
    """Runs a page's Python blocks in order, but for those that use the package `without`.

    Returns how many ran.
    """
    blocks = [block for block in python_blocks(page) if f"import {without}" not in block]
    names = {}
    for block in blocks:
        exec(compile(block, page, "exec"), names)
    if "ml" in names:
        names["ml"].close()
    return len(blocks)
