from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from jointflow.errors import InputError
from jointflow.reading.documents import parse_document
from jointflow.reading.nodes import as_json

FILE = Path("f.yaml")
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}x]\n" for n in range(9))


def read(text):
    document = parse_document(text, FILE)
    if document.problems:
        raise InputError(document.problems)
    return as_json(document.root)


@pytest.mark.parametrize("typed", ["NO", "on", "010", "22:00", "2025-01-31", "0x1F", "1.2.3", ".nan", "="])
def test_what_yaml_would_turn_into_something_else_stays_text(typed):
    assert read(f"a: {typed}") == {"a": typed}


def test_numbers_are_numbers_unless_quoted():
    assert read("[1e-3, 1790300942428540929, 1_000, true, ~, '5', !!str 6]") == [
        *(0.001, 1790300942428540929, 1000, True, None, "5", "6")
    ]


@pytest.mark.parametrize(
    "text",
    [
        "a:\n\t- b: x\n\t  c: [y, z]\n",
        "a:\n\t- b: x\n\t\tc: [y, z]\n",
        "a：\n  - b：x\n    c： [y，z]\n",
        "a:\n\u3000- b:\u3000x\n\u3000\u3000c: [y, z]\n",
        "a:\n\u00a0\u00a0-\u00a0b:\u00a0x\n    c: [y, z]\u00a0\n",
        "a:\n  - “b”: “x” # note\n    c: [‘y’, ”z”]\n",
        "a：\n  - {b：x， c：[y，z]}\n",
    ],
)
def test_what_an_editor_or_input_method_typed_is_mended_with_a_warning(text):
    document = parse_document(text, FILE)
    assert as_json(document.root) == {"a": [{"b": "x", "c": ["y", "z"]}]}
    assert document.warnings


@pytest.mark.parametrize(
    "value", ["备注：一，二", "note：x", "他说“好”", "“好”的", "a\u3000b", 'f(1, "D:\\x")']
)
def test_the_inside_of_a_value_is_never_mended(value):
    text = f"a: {value}\nb: '{value}'\nc: |-\n  {value}\n  k：“v”\nd:\n- |-\n  k：\tv\n"
    assert read(text) == {"a": value, "b": value, "c": f"{value}\nk：“v”", "d": ["k：\tv"]}


@pytest.mark.parametrize("path", ["D:\\new\\test", "D:\\数据集\\", "d:\\it's", "\\\\nas\\new\\b"])
def test_a_windows_path_in_double_quotes_keeps_its_backslashes(path):
    escaped = path.replace("\\", "\\\\")
    assert read(f'a: "{path}"\nb: {{"{path}": 1}}\nc: "{escaped}"') == {"a": path, "b": {path: 1}, "c": path}


def test_merged_keys_may_be_overridden():
    assert read("a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}")["b"] == {"x": 1, "y": 3}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a: 1\nb: 2\na: 3", "f.yaml:3  'a' is given twice, here and on line 1"),
        ("a:\n  - x\n   - y\n", "f.yaml:3  This item is indented"),
        ("a: {lr:0.1}", "has no value"),
        ("a: {lr: 0,001}", "has no value"),
        ("a:\n    b:\n\tc: 1\n", "how wide a tab"),
        ("a: 1\n---\nb: 2", "f.yaml:3  A second document"),
        ("a: !!python/object/apply:os.getcwd []", "tags are not supported"),
        ("a: {{ prefect.blocks.secret.x }}", "single quotes"),
        ('a: 1\nb: "open\nc: 2\n', "f.yaml:2  Not valid YAML"),
        ("a: 1\nb: \x07", "f.yaml:2  Holds the control character U.0007"),
        ("a: &a [*a]", "no finished &anchor"),
        (BOMB, "200,000 values"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 300}]", "200,000 values"),
        ("[" * 500, "32 levels"),
        ("a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40)), "32 levels"),
    ],
    ids=range(15),
)
def test_what_yaml_would_misread_or_choke_on_is_refused(text, said):
    with pytest.raises(InputError, match=said):
        read(text)


WORDS = st.text("ab数 :：,，#-\\\t“”'\"\n[{", max_size=8).map(lambda text: f"数{text}数")
TREES = st.recursive(
    WORDS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3), max_leaves=6
)


@given(TREES, st.sampled_from([None, '"', "'", "|"]), st.booleans())
def test_whatever_a_yaml_library_writes_reads_back(tree, style, unicode):
    text = yaml.safe_dump({"k": tree}, default_style=style, allow_unicode=unicode)
    assert read(text) == {"k": tree}


PIECES = [
    *"a1-:：,，[]{}'\"“”#|>?\\\t\u3000\n ",
    ": ",
    "- ",
    "\n  ",
    "&a ",
    "*a",
    "<<: ",
    "---",
    '"D:\\',
    "!",
    "%",
    "\\u",
]


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_text_gives_a_document_or_a_message(text):
    with suppress(InputError):
        root = parse_document(text, FILE).root
        assert root is None or 1 <= root.line <= text.count("\n") + 2


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ("a: 1\ntag: run #3\n", 2, "read as a comment"),
        ("colour: #ff0000\n", 1, "read as a comment"),
        ("user: ann\n  retries:3\n", 2, "joined to the value above"),
        ("a: [python\n  train.py]\n", 2, "joined to the value above"),
        ('a: "scripts\\train.py"\n', 1, "one control character"),
    ],
)
def test_what_yaml_silently_does_to_a_value_gets_a_warning(text, line, said):
    [warning] = parse_document(text, FILE).warnings
    assert warning.line == line
    assert said in warning.message


@pytest.mark.parametrize(
    "text",
    [
        "a: b # 3 of them",
        "a: 1 #2",
        "a: b #注释",
        "a: #note\n  b: 1",
        "a: g1,\n  g2",
        'a: "\\t"',
        "a: 'b #3'",
    ],
)
def test_ordinary_comments_and_escapes_get_no_warning(text):
    assert parse_document(text, FILE).warnings == ()
