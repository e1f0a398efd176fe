from contextlib import suppress
from datetime import UTC, datetime
from math import isfinite
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jointflow.reading.values import parse_duration, parse_moment, parse_number, parse_size

NOON = datetime(2025, 1, 31, 12, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "text", ["1234.5", "1,234.5", "1.234,5", "1\u00a0234,5", "1'234.5", "1.2345E+3", "１２３４．５"]
)
def test_a_number_is_the_same_in_every_locale(text):
    assert parse_number(text) == 1234.5


@pytest.mark.parametrize("text", ["1,234", "", "nan", "inf", "1e999", "1,2,3", "10²", "12 34", "1,234,5"])
def test_a_doubtful_number_is_refused(text):
    with pytest.raises(ValueError, match=r"could be|not a number|too large"):
        parse_number(text)


@pytest.mark.parametrize(
    "value", [5400, "5400", "1h30m", "1.5 Hours", "90 min", "1:30:00", "0-01:30", "PT1H30M", "90分钟"]
)
def test_a_duration_has_many_spellings(value):
    assert parse_duration(value) == 5400


@pytest.mark.parametrize("value", ["1:30", "-5", "soon", "1h30", "3 months", "", True])
def test_a_doubtful_duration_is_refused(value):
    with pytest.raises(ValueError, match=r"could be|negative|not a duration"):
        parse_duration(value)


@pytest.mark.parametrize(
    ("value", "unit"), [("24GB", "B"), ("24 GiB", "B"), ("24g", "B"), (24, "GB"), ("24576M", "GB")]
)
def test_sizes_are_binary(value, unit):
    assert parse_size(value, unit) == 24 * 2**30


@pytest.mark.parametrize(
    "text",
    [
        "2025-01-31T20:00:00",
        "2025-01-31T12:00:00Z",
        "2025/1/31 20:00",
        "31/01/2025 20:00",
        "1/31/2025 8:00 PM",
        "31.01.2025 20:00",
        "2025年1月31日 下午8:00",
        "31 Jan 2025 12:00 UTC",
        "2025-01-31 20:00 UTC+8",
        "20250131200000",
        "45688.8333333",
        str(int(NOON)),
        str(int(NOON * 1000)),
    ],
)
def test_a_moment_has_many_spellings(text):
    assert parse_moment(text, ZoneInfo("Asia/Shanghai")) == NOON


@pytest.mark.parametrize("text", ["01/02/2025", "22:00", "March", "2025-01-31 20:00 CST", "2025-13-01", "7"])
def test_a_doubtful_moment_is_refused(text):
    with pytest.raises(ValueError, match=r"day first|not a date"):
        parse_moment(text)


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_every_printed_float_reads_back(number):
    assert parse_number(repr(number)) == number


@given(st.text("0123456789-+:.,/ eEhmdTZPgb年²٣", max_size=25))
def test_any_text_gives_a_finite_value_or_a_message(text):
    for parse in (parse_number, parse_duration, parse_size, parse_moment):
        with suppress(ValueError):
            assert isfinite(parse(text))


@pytest.mark.parametrize("day_first", [None, True])
@pytest.mark.parametrize("text", ["25/3/1 2:15", "25-03-01 02:15"])
def test_a_short_year_that_could_be_first_is_refused(text, day_first):
    with pytest.raises(ValueError, match="year first or last"):
        parse_moment(text, UTC, day_first=day_first)


def test_a_short_year_after_month_and_day_is_read():
    assert parse_moment("1/31/25 12:00", UTC) == NOON
