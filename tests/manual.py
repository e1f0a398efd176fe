"""The manual's pages, and the examples in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")])


def blocks(page, *languages):
    text = page.read_text(encoding="utf-8")
    return re.findall(rf"^ *```(?:{'|'.join(languages)})\n(.*?)^ *```", text, re.S | re.M)


def shell_lines(page):
    """What a reader would type, less what it prints."""
    typed = [line.strip() for block in blocks(page, "sh") for line in block.splitlines()]
    prompted = [line for block in blocks(page, "console") for line in block.splitlines()]
    return typed + [line[2:] for line in prompted if line.startswith("$ ")]
