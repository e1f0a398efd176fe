"""The records of delimited text: which separator parts them, and which of them is the header."""

from __future__ import annotations

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from jointflow.errors import InputError, Problem
from jointflow.reading.suggest import name_key
from jointflow.reading.text import MAX_BYTES
from jointflow.reading.values import decimal_marks

MAX_COLUMNS = 16_384  # as in Excel

_ONE_COLUMN = "\x1f"  # a separator that no such file holds
_DELIMITERS = (",", "\t", ";", "|", "，")
_ALWAYS_QUOTING = (",", ";")
_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 100, 200_000
_FULL_TITLE_ROWS = 3  # such as "Exported,2025-01-31" above a table of two columns

csv.field_size_limit(MAX_BYTES)


class Row(NamedTuple):
    line: int
    cells: tuple[str, ...]

    @property
    def extent(self) -> int:
        """How many cells it has, up to the last that is filled."""
        return max((index + 1 for index, cell in enumerate(self.cells) if cell), default=0)


def read_records(text: str, file: Path | str, delimiter: str) -> list[Row]:
    """Every record that is not empty, with its cells stripped."""
    for row in _sample(text[:_SAMPLE_CHARACTERS], delimiter):  # before a line of millions is split
        if len(row.cells) > MAX_COLUMNS:
            raise InputError(Problem(f"Is over the limit of {MAX_COLUMNS:,} columns.", file, row.line))
    if delimiter in _ALWAYS_QUOTING or '"' not in text:
        return list(_records(text, file, delimiter))
    # Most programs that write tabs or bars quote nothing, so a cell may begin with a lone quote.
    unquoted = list(_records(text, file, delimiter, quotes=False))
    try:
        records = list(_records(text, file, delimiter))
    except InputError:
        return unquoted
    widths = {len(row.cells) for row in unquoted}
    return unquoted if len(records) < len(unquoted) and len(widths) == 1 and widths != {1} else records


def likeliest_delimiter(text: str, expected: set[str], columns: Sequence[str] | None) -> str:
    """The one that shows most expected names, and then gives the rows the header's width."""

    def fit(delimiter: str) -> tuple[float, ...]:
        if not (sample := _sample(text[:_SAMPLE_CHARACTERS], delimiter)):
            return ()
        start = 0 if columns else header_index(sample, expected)
        header = columns or sample[start].cells
        named = sum(name_key(cell) in expected for cell in header)
        agreeing = sum(len(row.cells) == len(header) for row in sample[start:]) / len(sample)
        # A decimal comma splits the rows of a one-column file but not its header.
        splits = len(header) > 1 and (start == 0 or not _is_numbers(sample[start]))
        return named, splits or delimiter == _ONE_COLUMN, splits, agreeing, len(header)

    return max((*(each for each in _DELIMITERS if each in text), _ONE_COLUMN), key=fit)


def header_index(records: list[Row], expected: set[str]) -> int:
    """The row with most expected names; or else the first that is over half as wide as the rest."""
    sample = records[:_SAMPLE_ROWS]
    extents = [row.extent for row in sample]
    usual = Counter(reversed(extents)).most_common(1)[0][0]
    # Further down, a cell that happens to be an expected name is data.
    full = [index for index, extent in enumerate(extents) if extent >= usual > 1]
    candidates = sample[: full[_FULL_TITLE_ROWS] + 1] if len(full) > _FULL_TITLE_ROWS else sample
    named = [len(expected.intersection(name_key(cell[:100]) for cell in row.cells)) for row in candidates]
    if any(named):
        return named.index(max(named))
    first_wide = next(index for index, extent in enumerate(extents) if 2 * extent > usual)
    return 0 if extents[0] > 1 and _is_numbers(sample[first_wide]) else first_wide


def _records(text: str, file: Path | str, delimiter: str, quotes: bool = True) -> Iterator[Row]:
    reader = csv.reader(
        io.StringIO(text, newline=None),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=True,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
    )
    line = 1
    try:
        for record in reader:
            if any(cells := tuple(map(str.strip, record))):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error:
        hint = 'Close the quote, and write a quote inside a cell twice: "".'
        raise InputError(Problem("A quoted cell does not end as it should.", file, line, hint)) from None


def _sample(text: str, delimiter: str) -> list[Row]:
    rows: list[Row] = []
    quotes = delimiter in _ALWAYS_QUOTING or text.startswith('"') or '\n"' in text
    with suppress(InputError):  # the text may be cut inside a quoted cell
        rows.extend(islice(_records(text, "", delimiter, quotes), _SAMPLE_ROWS))
    return rows


def _is_numbers(row: Row) -> bool:
    return all(not cell or decimal_marks(cell) for cell in row.cells)
