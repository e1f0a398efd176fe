"""Delimited text as spreadsheets and programs save it: any usual separator, title rows, empty rows."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from jointflow import wording
from jointflow.errors import InputError, Problem
from jointflow.reading.suggest import name_key, quoted
from jointflow.reading.text import MAX_BYTES, read_text
from jointflow.reading.values import DecimalMark, day_orders, decimal_marks, parse_moment, parse_number

MAX_COLUMNS = 16_384  # as in Excel

_ONE_COLUMN = "\x1f"  # a separator that no such file holds
_DELIMITERS = (",", "\t", ";", "|", "，")
_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 100, 1_000_000
_PROBLEMS_SHOWN = 10
_NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_SIMPLE_NUMBER = re.compile(r"-?[0-9]{1,20}(?:\.[0-9]{1,20})?")

csv.field_size_limit(MAX_BYTES)


class Row(NamedTuple):
    line: int
    cells: tuple[str, ...]  # stripped, and one for each column


@dataclass(frozen=True)
class Table:
    file: Path | str
    columns: tuple[str, ...]
    rows: list[Row]
    delimiter: str = ","
    unread: list[Problem] = field(default_factory=list)  # only under `lenient`

    def find(self, *names: str) -> int | None:
        """The column with the first of these names that is there, whatever its case, spaces and dashes."""
        keys = [name_key(column) for column in self.columns]
        for name in names:
            found = [index for index, key in enumerate(keys) if key == name_key(name)]
            if len(found) > 1:
                message = f"Columns {found[0] + 1} and {found[1] + 1} are both called {quoted(name)}."
                raise InputError(Problem(message, self.file, hint="Rename or remove one."))
            if found:
                return found[0]
        return None

    def numbers(self, column: int) -> list[float | None]:
        """A column's numbers, under one decimal mark. An empty cell, `NA` or `null` is None."""
        cells = [row.cells[column] for row in self.rows]
        if self.delimiter != ";" and all(not cell or _SIMPLE_NUMBER.fullmatch(cell) for cell in cells):
            return [float(cell) if cell else None for cell in cells]
        telling = (decimal_marks(cell) for cell in cells if "," in cell or "." in cell)
        only = next((marks for marks in telling if len(marks) == 1), None)
        # Where commas part the cells, the spreadsheet's decimal mark is a point.
        mark: DecimalMark | None = "," if only == {","} else "." if only or self.delimiter == "," else None

        def parse(cell: str) -> float:
            marks = decimal_marks(cell)
            if mark and marks and mark not in marks:
                raise ValueError(f"{quoted(cell)} has another decimal mark than the rows before it")
            if not mark and self.delimiter == ";" and "." in cell and len(marks) == 2:
                raise ValueError(f"{quoted(cell)} could hold a decimal point or a thousands separator")
            return parse_number(cell, mark)

        return self._parsed(column, parse)

    def moments(self, column: int, zone: tzinfo | None = None) -> list[float | None]:
        """A column's dates as seconds since 1970, all day first or all month first."""
        telling = (day_orders(row.cells[column]) for row in self.rows)
        day_first = next((orders.pop() for orders in telling if len(orders) == 1), None)
        return self._parsed(column, lambda cell: parse_moment(cell, zone, day_first=day_first))

    def _parsed(self, column: int, parse: Callable[[str], float]) -> list[float | None]:
        values, problems = [], []
        for line, cells in self.rows:
            try:
                values.append(None if cells[column].lower() in _NO_VALUE else parse(cells[column]))
            except ValueError as error:
                problems.append(Problem(f"{self.columns[column]}: {error}.", self.file, line))
        _refuse(problems)
        return values


def read_table(
    path: Path,
    *,
    expect: Collection[str] = (),
    delimiter: str | None = None,
    columns: Sequence[str] | None = None,
    lenient: bool = False,
) -> Table:
    return parse_table(
        read_text(path), path, expect=expect, delimiter=delimiter, columns=columns, lenient=lenient
    )


def parse_table(
    text: str,
    file: Path | str,
    *,
    expect: Collection[str] = (),
    delimiter: str | None = None,
    columns: Sequence[str] | None = None,
    lenient: bool = False,
) -> Table:
    """Any name in `expect` marks the header row; `columns` names those of a file that has none.

    A row with more cells than the header is an error or, if `lenient`, is listed in `Table.unread`.
    """
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\n\r'):
        raise InputError(Problem(f"The separator must be one character, not {quoted(delimiter)}.", file))
    if declared := re.match(r'"?sep=([^"\n])"?[,;\t]*(?=\n)', text, re.IGNORECASE):
        text, delimiter = text[declared.end() :], delimiter or declared[1]
    expected = {name_key(name) for name in expect}
    delimiter = delimiter or _likeliest_delimiter(text, expected, columns)
    records = _read_records(text, file, delimiter)
    if columns is None:
        if not records:
            raise InputError(Problem("Is empty: it has no header row.", file))
        start = _header_index(records[:_SAMPLE_ROWS], expected)
        columns, records = records[start].cells, records[start + 1 :]
    header, width = tuple(columns), len(columns)
    rows, unread = [], []
    for row in records:
        if len(row.cells) != width:
            if any(row.cells[width:]):
                message = f"Has {_extent(row)} cells, and the header has {width}."
                hint = f"Put double quotes around a cell that holds {delimiter!r}."
                unread.append(Problem(message, file, row.line, hint))
                continue
            row = Row(row.line, (row.cells + ("",) * width)[:width])
        if row.cells != header:  # files joined end to end repeat it
            rows.append(row)
    if not lenient:
        _refuse(unread)
    return Table(file, header, rows, delimiter, unread)


def _read_records(text: str, file: Path | str, delimiter: str) -> list[Row]:
    try:
        return list(_records(text, file, delimiter))
    except InputError:
        if delimiter in ",;":
            raise
        # Programs that write tabs or bars quote nothing, so a cell may begin with a lone quote.
        return list(_records(text, file, delimiter, quotes=False))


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
            if len(record) > MAX_COLUMNS:
                raise InputError(Problem(f"Is over the limit of {MAX_COLUMNS:,} columns.", file, line))
            if any(cells := tuple(map(str.strip, record))):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error:
        hint = 'Close the quote, and write a quote inside a cell twice: "".'
        raise InputError(Problem("A quoted cell does not end as it should.", file, line, hint)) from None


def _likeliest_delimiter(text: str, expected: set[str], columns: Sequence[str] | None) -> str:
    def fit(delimiter: str) -> tuple[float, ...]:
        sample = _sample(text[:_SAMPLE_CHARACTERS], delimiter)
        if not sample:
            return ()
        start = 0 if columns else _header_index(sample, expected)
        header = columns or sample[start].cells
        named = sum(name_key(cell) in expected for cell in header)
        agreeing = sum(len(row.cells) == len(header) for row in sample[start:]) / len(sample)
        # A decimal comma splits the rows of a one-column file but not its header.
        split = len(header) > 1 and (bool(columns) or not _is_data(sample[start]) or start == 0)
        return named, split or delimiter == _ONE_COLUMN, split, agreeing, len(header)

    return max((*(each for each in _DELIMITERS if each in text), _ONE_COLUMN), key=fit)


def _sample(text: str, delimiter: str) -> list[Row]:
    rows: list[Row] = []
    try:
        rows.extend(
            islice(
                _records(text, "", delimiter, quotes=delimiter in ",;" or '\n"' in "\n" + text), _SAMPLE_ROWS
            )
        )
    except InputError:
        pass
    return rows


def _header_index(sample: list[Row], expected: set[str]) -> int:
    """The row with most expected names; or else the first that is nearly as wide as the rest."""
    named = [len(expected.intersection(map(name_key, row.cells))) for row in sample] if expected else [0]
    usual = Counter(map(_extent, reversed(sample))).most_common(1)[0][0]
    first_wide = next(index for index, row in enumerate(sample) if 2 * _extent(row) > usual)
    if max(named) == 0:
        return 0 if first_wide and _is_data(sample[first_wide]) and _extent(sample[0]) > 1 else first_wide
    return named.index(max(named))


def _is_data(row: Row) -> bool:
    return all(not cell or decimal_marks(cell) for cell in row.cells)


def _extent(row: Row) -> int:
    return max(index for index, cell in enumerate(row.cells) if cell) + 1


def _refuse(problems: list[Problem]) -> None:
    if rest := problems[_PROBLEMS_SHOWN:]:
        more = Problem(f"And {wording.counted(len(rest), 'more row')} that can't be read.", rest[0].file)
        problems = [*problems[:_PROBLEMS_SHOWN], more]
    if problems:
        raise InputError(problems)
