"""Runs the code in the manual."""

import re

from servers import ROOT


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)


def run_page(page, without):
    """Runs a page's Python blocks in order, but for those that use the package `without`.

    Returns how many ran.
    """
    blocks = [block for block in python_blocks(page) if f"import {without}" not in block]
    names = {}
    for block in blocks:
        exec(compile(block, page, "exec"), names)
    names["ml"].close()
    return len(blocks)
