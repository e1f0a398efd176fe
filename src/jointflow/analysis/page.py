"""The report as one HTML page that needs no network and runs no script."""

from __future__ import annotations

import math
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import Any

import jinja2

from jointflow import wording
from jointflow.analysis import summary, text
from jointflow.analysis.outcomes import FAILURES
from jointflow.analysis.report import MOST_PACES, Report
from jointflow.analysis.slowdown_rule import FEWEST_EARLIER

_TICK_STEPS_S = (
    1,
    2,
    5,
    10,
    15,
    30,
    60,
    120,
    300,
    600,
    900,
    1800,
    *(3600 * hours for hours in (1, 2, 3, 6, 12)),
)
_DAY_S = 86_400
_MOST_TICKS = 5


def render_page(report: Report, zone: tzinfo | None = None) -> str:
    zone = zone or report.zone
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(
        duration=_or_dash(wording.duration),
        figure=_or_dash(text.figure),
        percent=_or_dash(text.percent),
        clock=_or_dash(lambda moment: wording.clock_time(moment, report.until, zone)),
        line=text.one_line,
        counted=wording.counted,
        gpu_time=_gpu_time,
        along=_along,
    )
    environment.globals.update(
        report=report,
        say=summary,
        day=datetime.fromtimestamp(report.until, zone).strftime("%A %d %B %Y").replace(" 0", " "),
        ticks=_ticks(report.timeline.start, report.timeline.end, zone) if report.timeline else [],
        FAILURES=FAILURES,
        FEWEST_EARLIER=FEWEST_EARLIER,
        MOST_PACES=MOST_PACES,
    )
    return environment.get_template("report.html").render()


def _or_dash(show: Any) -> Any:
    return lambda value: "–" if value is None else show(value)


def _gpu_time(gpu_s: float) -> str:
    return f"{text.figure(gpu_s)} GPU-s" if gpu_s < 3600 else f"{text.figure(gpu_s / 3600)} GPU-h"


def _along(amount: float, whole: float) -> str:
    """A CSS length."""
    return f"{100 * amount / whole if whole else 0:.2f}%"


def _ticks(start: float, end: float, zone: tzinfo) -> list[tuple[float, str]]:
    """A few round times on the site's clock."""
    least = (end - start) / _MOST_TICKS
    step = next((step for step in _TICK_STEPS_S if step >= least), math.ceil(least / _DAY_S) * _DAY_S)
    pattern = "%H:%M:%S" if step < 60 else "%H:%M" if step < 12 * 3600 else "%d %b"
    pattern = "%a %H:%M" if step == 12 * 3600 else "%b %Y" if step > 60 * _DAY_S else pattern
    local_start = datetime.fromtimestamp(start, zone).replace(tzinfo=UTC).timestamp()
    first = math.ceil(local_start / min(step, _DAY_S)) * min(step, _DAY_S)
    walls = (datetime.fromtimestamp(first + count * step, UTC) for count in range(_MOST_TICKS + 1))
    moments = sorted({wall.replace(tzinfo=zone).timestamp() for wall in walls})
    return [(at, datetime.fromtimestamp(at, zone).strftime(pattern)) for at in moments if start <= at <= end]
