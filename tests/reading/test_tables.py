import csv
import io
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jointflow.errors import InputError
from jointflow.reading.tables import parse_table


def cells(table):
    return [row.cells for row in table.rows]


@pytest.mark.parametrize("expect", [(), ("job_id",)])
@pytest.mark.parametrize(
    "text",
    [
        "job_id,gpus,time\na,1,2.5\nb,2,1000",
        "Job ID;GPUs;Time\na;1;2,5\nb;2;1.000\n",
        "job_id\tgpus\ttime\r\na\t1\t2.5\r\nb\t2\t1,000\r\n",
        "sep=|\njob_id|gpus|time|\na|1|2.5|\nb|2|1000|\n",
        'Jobs of May,,\n,,\n\njob_id,gpus,time\n"a", 1, "2.5"\n,,\nb,2,"1,000"\n',
        "# exported\njob_id,gpus,time\na,1,2.5,,\njob_id,gpus,time\nb,2,1e3\n",
    ],
)
def test_a_table_is_the_same_however_it_was_saved(text, expect):
    table = parse_table(text, "jobs.csv", expect=expect)
    assert [row.cells[table.find("job-id")] for row in table.rows] == ["a", "b"]
    assert table.numbers(table.find("TIME")) == [2.5, 1000]


def test_decimal_commas_do_not_split_a_lone_column():
    assert parse_table("duration\n1,5\n2,25\n", "f").numbers(0) == [1.5, 2.25]


def test_an_empty_first_header_is_kept():
    assert parse_table(",text\n0,hello\n1,there\n", "f").columns == ("", "text")


def test_a_cell_far_down_is_not_taken_for_the_header():
    table = parse_table("a,b\n" + "1,2\n" * 9 + "text,3\n", "f", expect=["text"])
    assert (table.columns, len(table.rows)) == (("a", "b"), 10)


def test_rows_know_their_lines_past_a_cell_of_several():
    assert [row.line for row in parse_table('a,b\n"x\ny",1\n\nz,2\n', "f").rows] == [2, 5]


def test_lone_quotes_in_a_tsv_join_no_rows():
    assert cells(parse_table('a\tb\n1\t"so\n2\tit goes"\n', "f")) == [("1", '"so'), ("2", 'it goes"')]


def test_a_long_row_is_an_error_or_is_counted():
    text = "a,b\n1,2\n1,2,3\n3,4\n"
    with pytest.raises(InputError, match="f:3  Has 3 cells"):
        parse_table(text, "f")
    assert [problem.line for problem in parse_table(text, "f", lenient=True).unread] == [3]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a;b\nx;1,234\n", "f:2  b: '1,234' could be"),
        ("a;b\nx;1.234\n", "f:2  b: '1.234' could hold"),
        ("a;b\nx;1,5\ny;2.5\n", "f:3  b: '2.5' has another decimal mark"),
        ("a,b\nx,many\n", "f:2  b: 'many' is not a number"),
        ('a,b\nx,"1\ny,2\n', "f:2  A quoted cell"),
        ("b,B\n1,2\n", "both called"),
        ("\n\n", "Is empty"),
        ("a," * 20_000 + "b\n", "16,384 columns"),
        ("a," * 16_000 + "b\n" + "1\n" * 4000, "50,000,000 cells"),
    ],
    ids=range(9),
)
def test_what_is_ambiguous_or_too_large_is_refused_with_its_line(text, said):
    with pytest.raises(InputError, match=said):
        table = parse_table(text, "f", delimiter=";" if ";" in text else ",")
        table.numbers(table.find("b"))


def test_one_telling_date_settles_its_column():
    moments = parse_table("at\n01/02/2025\n13/02/2025\n", "f").moments(0, UTC)
    assert moments == [datetime(2025, 2, day, tzinfo=UTC).timestamp() for day in (1, 13)]


CELL = st.text('ab ,;|"\n数', min_size=1, max_size=6).map(lambda text: f"x{text}x")


@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_whatever_a_spreadsheet_writes_reads_back(rows, delimiter):
    written = io.StringIO()
    csv.writer(written, delimiter=delimiter).writerows([("text", "label"), *rows])
    assert cells(parse_table(written.getvalue(), "f", expect=["text"])) == rows


@given(st.text('a1,;\t|" \n\r.\0', max_size=30))
def test_any_text_gives_even_rows_or_a_message(text):
    with suppress(InputError):
        table = parse_table(text, "f", expect=["a"])
        assert all(len(row.cells) == len(table.columns) for row in table.rows)
        assert len(table.numbers(0)) == len(table.rows)
