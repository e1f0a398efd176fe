"""Names as people spell them, and what a misspelt one was meant to be."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

_LONGEST_COMPARED = 200


def closest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` is most likely a slip for, if any is near."""
    by_key = {name_key(choice)[:_LONGEST_COMPARED]: choice for choice in choices}
    near = difflib.get_close_matches(name_key(word)[:_LONGEST_COMPARED], by_key, n=1, cutoff=0.65)
    return by_key[near[0]] if near else None


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """A key's or a column's name without its case, width, spaces, dashes and underscores."""
    return re.sub(r"[\s_\-\ufeff\u200b]+", "", unicodedata.normalize("NFKC", name).casefold())


def quoted(text: object, longest: int = 60) -> str:
    """A user's value, short enough for a message."""
    shown = " ".join(str(text)[: longest + 1].splitlines())
    return f"'{shown[:longest]}…'" if len(shown) > longest else f"'{shown}'"
