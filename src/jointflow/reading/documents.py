"""YAML files, read without YAML's silent guesses and within limits."""

from __future__ import annotations

import gc
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from jointflow.errors import InputError, Problem
from jointflow.reading.mending import Mended, readings, without_stray_spaces
from jointflow.reading.nodes import Items, Node, Pairs, Scalar, is_null
from jointflow.reading.suggest import quoted
from jointflow.reading.text import read_text

MAX_BYTES = 4_000_000
MAX_DEPTH = 32
MAX_VALUES = 200_000  # with aliases expanded; a long text counts as several

_CHARACTERS_A_VALUE = 100
_LINES_SHOWN = 8
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
_STANDARD_TAG = re.compile(r"tag:yaml\.org,2002:(?:str|int|float|bool|null|seq|map)")
_ESCAPE_IN_PATH = re.compile(r"[\w.][\x00-\x1f\x85\u2028\u2029][^\W\d]")
_NUMBER_SIGN = re.compile(r" #\d")  # as in "run #3"
_ONE_WORD_COMMENT = re.compile(r" #[!-~]+ *$")  # as in "colour: #ff0000"
_TOO_DEEP = f"Is nested past the limit of {MAX_DEPTH} levels."
_QUOTE_IT = "Put 'single quotes' around a value that begins with one of * & ! { [ % @ or holds ': '."
_HINTS = {
    "escape": "In double quotes a backslash is an escape. Use 'single quotes' or forward slashes.",
    "hexdecimal": "In double quotes a backslash is an escape. Use 'single quotes' or forward slashes.",
    "quoted scalar": "Close the quote.",
    "flow": "Close each bracket, part items with commas, and quote a value that holds brackets or commas.",
    "any token": _QUOTE_IT,
    "alias": _QUOTE_IT,
}
_USUAL_HINT = (
    "Check the indent here and above, put a space after each '-' and key's ':', and quote text with ': '."
)


@dataclass(frozen=True)
class Document:
    file: Path
    root: Node | None  # None for a file with nothing in it
    problems: tuple[Problem, ...]  # faults that don't stop the reading, such as a repeated key
    warnings: tuple[Problem, ...]


class _Malformed(InputError):
    """Another reading of the text may still be sound."""


def read_document(path: Path) -> Document:
    return parse_document(read_text(path, MAX_BYTES), path)


def parse_document(text: str, file: Path) -> Document:
    """Messages never quote a value, since it may be a secret."""
    if control := _CONTROL_CHARACTER.search(text):
        line = text.count("\n", 0, control.start()) + 1
        raise InputError(
            Problem(f"Holds the control character U+{ord(control[0]):04X}.", file, line, "Delete it.")
        )
    if fence := re.search("^```", text, re.MULTILINE):
        line = text.count("\n", 0, fence.start()) + 1
        raise InputError(Problem("This ``` line is Markdown, not YAML.", file, line, "Delete it."))
    documents, faults = [], []
    for mended in readings(text, file):
        try:
            documents.append(_parse_forgivingly(mended, file))
        except _Malformed as fault:
            faults.append(fault)
    if not documents:
        raise faults[0]
    if any(document.root != documents[0].root for document in documents):
        line = min(lines[0] for change, lines in mended.changes.items() if "tabs" in change)
        message = "What belongs to what depends on how wide a tab or a full-width space is."
        raise InputError(Problem(message, file, line, "Indent with plain spaces only."))
    return documents[0]


def _parse_forgivingly(mended: Mended, file: Path) -> Document:
    try:
        return _parse(mended, file)
    except _Malformed as fault:
        if (moved := without_stray_spaces(mended)).text == mended.text:
            raise
        try:
            return _parse(moved, file)
        except _Malformed as later:
            raise max(fault, later, key=lambda each: each.problems[0].line or 0) from None


def _parse(mended: Mended, file: Path) -> Document:
    builder = _Builder(file, mended.text)
    collecting = gc.isenabled()
    gc.disable()  # nodes form no cycles, and looking for some takes a third of the time
    try:
        for event in iter(_LOADER(mended.text).get_event, None):
            builder.take(event)
    except yaml.MarkedYAMLError as error:
        said = f"{error.problem} {error.context or ''}".strip()
        unclosed = "quoted scalar" in said or "simple key" in said or "flow" in said
        mark = error.context_mark if unclosed and error.context_mark else error.problem_mark
        line = mark.line + 1 if mark else None
        if "nesting depth" in said:  # libyaml's own limit, met while it looks ahead
            raise InputError(Problem(_TOO_DEEP, file, line)) from None
        hint = next((hint for sign, hint in _HINTS.items() if sign in said), _USUAL_HINT)
        raise _Malformed(Problem(f"Not valid YAML: {said}.", file, line, hint)) from None
    except (yaml.YAMLError, UnicodeError):
        raise _Malformed(Problem("Not valid YAML: it holds a character that YAML forbids.", file)) from None
    finally:
        if collecting:
            gc.enable()
    warnings = tuple(
        Problem(
            f"On {_listed(lines)}, {change}.", file, lines[0], "Mend the file, since other programs will not."
        )
        for change, lines in mended.changes.items()
    )
    return Document(file, builder.root, tuple(builder.problems), warnings + builder.warnings())


def _listed(lines: list[int]) -> str:
    shown = [str(line) for line in lines[:_LINES_SHOWN]]
    if len(lines) > _LINES_SHOWN:
        shown.append(f"{len(lines) - _LINES_SHOWN:,} more")
    return f"lines {', '.join(shown[:-1])} and {shown[-1]}" if len(shown) > 1 else f"line {shown[0]}"


@dataclass(slots=True)
class _Open:
    """A list or a mapping whose end has not come yet."""

    event: Any
    values_before: int
    children: list[Node]
    height: int = 1


class _Builder:
    """Builds nodes from the parser's events, with no recursion, and stops at the first limit passed."""

    def __init__(self, file: Path, text: str) -> None:
        self.file, self.lines = file, text.split("\n")
        self.commented = {number for number, line in enumerate(self.lines, 1) if " #" in line}
        self.root: Node | None = None
        self.problems: list[Problem] = []
        self.open: list[_Open] = []
        self.anchors: dict[str, tuple[Node, int, int]] = {}  # node, values, height
        self.values = 0
        self.doubts: dict[tuple[str, str], dict[int, None]] = defaultdict(dict)  # lines, by message and hint

    def warnings(self) -> tuple[Problem, ...]:
        return tuple(
            Problem(f"On {_listed(list(lines))}, {doubt}.", self.file, min(lines), hint)
            for (doubt, hint), lines in self.doubts.items()
        )

    def take(self, event: Any) -> None:
        line = event.start_mark.line + 1
        if type(event) is yaml.ScalarEvent:
            self._add(self._scalar(event, line), event.anchor, 1 + len(event.value) // _CHARACTERS_A_VALUE, 0)
        elif isinstance(event, yaml.CollectionStartEvent):
            self._check_tag(event.tag, line)
            self.open.append(_Open(event, self.values, []))
            self._check_limits(0, line)
        elif isinstance(event, yaml.CollectionEndEvent):
            ended = self.open.pop()
            node = Items(ended.children) if isinstance(event, yaml.SequenceEndEvent) else self._pairs(ended)
            node.line = ended.event.start_mark.line + 1
            values, self.values = self.values - ended.values_before + 1, ended.values_before
            self._add(node, ended.event.anchor, values, ended.height)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise InputError(
                    Problem("This *alias has no finished &anchor above it.", self.file, line, _QUOTE_IT)
                )
            known, values, height = self.anchors[event.anchor]
            self._add(known, None, values, height, line)

    def _add(self, node: Node, anchor: str | None, values: int, height: int, line: int | None = None) -> None:
        self.values += values
        if height or self.values > MAX_VALUES:
            self._check_limits(height, line or node.line)
        if anchor:
            self.anchors[anchor] = (node, values, height)
        if self.open:
            parent = self.open[-1]
            parent.children.append(node)
            if height >= parent.height:
                parent.height = height + 1
        elif not is_null(node):
            if self.root is not None:
                raise InputError(
                    Problem("A second document begins here.", self.file, node.line, "Remove the '---'.")
                )
            self.root = node

    def _scalar(self, event: Any, line: int) -> Scalar:
        scalar = Scalar(event.value)
        scalar.line, scalar.plain = line, not event.style
        if event.tag:
            self._check_tag(event.tag, line)
            scalar.plain = not event.tag.endswith(":str")
        if event.style == '"' and " " not in scalar and _ESCAPE_IN_PATH.search(scalar):
            doubt = "a backslash and the letter after it were read as one control character"
            self.doubts[doubt, "For a path, use 'single quotes' or forward slashes."][line] = None
        elif not event.style and (" " in scalar or line in self.commented):
            self._check_joined(range(line, event.end_mark.line + 1))
            self._check_comment(scalar, event.end_mark)
        return scalar

    def _check_comment(self, scalar: Scalar, end: Any) -> None:
        comment = _NUMBER_SIGN if scalar else _ONE_WORD_COMMENT
        if comment.match(self.lines[end.line], end.column) and not scalar.isdecimal():
            hint = "Quote a value that holds ' #', or put a space after the # of a comment."
            self.doubts["what follows # was read as a comment", hint][end.line + 1] = None

    def _check_joined(self, indexes: range) -> None:
        """YAML adds a line that is indented too far to the value above it."""
        for number in indexes:
            if self.lines[number].lstrip().startswith("- "):
                message = "This item is indented so that YAML would join it to the line above."
                raise _Malformed(Problem(message, self.file, number + 1, "Line up the dashes."))
            if self.lines[number].strip() and not self.lines[number - 1].rstrip().endswith(","):
                hint = "Check the indent and the punctuation, or quote the whole value if that is meant."
                self.doubts["the text was joined to the value above it", hint][number + 1] = None

    def _pairs(self, ended: _Open) -> Pairs:
        own: dict[Scalar, Node] = {}
        first_lines: dict[str, int] = {}
        pairs = Pairs()
        pairs.anchored = bool(ended.event.anchor)
        for key, value in zip(ended.children[::2], ended.children[1::2], strict=True):
            if not isinstance(key, Scalar):
                raise InputError(
                    Problem("A list or a mapping stands where a key should.", self.file, key.line, _QUOTE_IT)
                )
            if key == "<<" and key.plain:
                pairs.update(self._merged(value))
            elif value == "" and ended.event.flow_style and is_null(value) and re.search(r"[:=]|^\d+$", key):
                hint = "Put a space after each colon, and write decimals with a point."
                self.problems.append(
                    Problem("A key in these braces has no value.", self.file, key.line, hint)
                )
            elif key in own:
                message = f"{quoted(key)} is given twice, here and on line {first_lines[key]}."
                self.problems.append(
                    Problem(message, self.file, key.line, "Remove one, or add the missing '- '.")
                )
            else:
                own[key], first_lines[key] = value, key.line
        pairs.update(own)
        return pairs

    def _merged(self, value: Node) -> dict[Scalar, Node]:
        merged: dict[Scalar, Node] = {}
        for source in reversed(value) if isinstance(value, Items) else [value]:
            if not isinstance(source, Pairs):
                raise InputError(Problem("'<<' takes the *alias of a mapping.", self.file, value.line))
            merged.update(source)
        return merged

    def _check_tag(self, tag: str | None, line: int) -> None:
        if tag and not _STANDARD_TAG.fullmatch(tag):
            raise InputError(Problem("YAML's !tags are not supported.", self.file, line, _QUOTE_IT))

    def _check_limits(self, height: int, line: int) -> None:
        if self.values > MAX_VALUES:
            message = f"Is over the limit of {MAX_VALUES:,} values, with its aliases expanded."
            raise InputError(Problem(message, self.file, line))
        if len(self.open) + height > MAX_DEPTH:
            raise InputError(Problem(_TOO_DEEP, self.file, line))
