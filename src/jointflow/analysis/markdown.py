"""The report in short, for a Prefect artifact."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from jointflow.analysis import summary
from jointflow.analysis.comparison import Quantile
from jointflow.analysis.outcomes import Outcome
from jointflow.analysis.text import figure, one_line
from jointflow.wording import duration

if TYPE_CHECKING:
    from jointflow.analysis.report import Report

_MOST_ROWS = 50


def as_markdown(report: Report) -> str:
    quantiles = [
        (f"p{quantile.percent}", _estimate(quantile), figure(quantile.reference_gpu_s or 0))
        for quantile in report.comparison.quantiles
    ]
    slow = [
        (
            pace.name,
            pace.level,
            f"{pace.ratio:.2f}×",
            duration(pace.usual_s),
            duration(pace.threshold_s),
            pace.what_changed,
        )
        for pace in report.paces
        if pace.level != "steady"
    ]
    blocks = [
        "# Morning report",
        _escaped(summary.period(report)),
        *(f"> {_escaped(notice)}" for notice in report.notices),
        "## What ran",
        _escaped(summary.what_ran(report)),
        _table(
            ("Task", "State", "Training", "Percentile", "Result"),
            map(_task_row, report.outcomes),
            len(report.runs),
        ),
        "## Did it end on time?",
        _escaped(summary.how_it_ended(report)),
        "## What got slower",
        _escaped(summary.what_slowed(report)),
        _table(("Task", "Verdict", "Ratio", "Usual", "Alarm over", "What else changed"), slow, len(slow)),
        "## Where the time went",
        _escaped(summary.where_time_went(report)),
        "## Beside the reference",
        _escaped(summary.how_it_compares(report)),
        f"![This site's runs and the reference's, in GPU-seconds]({report.chart})" if report.chart else "",
        _table(("GPU-seconds", "This site", "Reference"), quantiles, len(quantiles)),
        "## What would have helped",
        _escaped(summary.what_would_help(report)),
    ]
    return "\n\n".join(block for block in blocks if block) + "\n"


def _task_row(run: Outcome) -> tuple[str, ...]:
    result = run.error or summary.reason(run)
    if score := run.score:
        result = f"{score.metric} {figure(score.value)}"
        result += "" if score.previous is None else f" (was {figure(score.previous)})"
    return (
        run.name or f"job {run.id}",
        summary.STATE_WORDS[run.state],
        "" if run.duration_s is None else duration(run.duration_s),
        "" if run.reference_percentile is None else f"{run.reference_percentile:.0f}",
        result,
    )


def _estimate(quantile: Quantile) -> str:
    if quantile.gpu_s is not None:
        return figure(quantile.gpu_s)
    return f"at least {figure(quantile.at_least_gpu_s)}" if quantile.at_least_gpu_s else "too few runs"


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]], total: int) -> str:
    shown = list(rows)[:_MOST_ROWS]
    if not shown:
        return ""
    lines = [
        headers,
        ["---"] * len(headers),
        *([_escaped(one_line(cell, 200)) for cell in row] for row in shown),
    ]
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return table + (f"\n\nAnd {total - len(shown):,} more." if total > len(shown) else "")


def _escaped(text: str) -> str:
    """Character references stay text in every dialect; a backslash before a bar or a bracket does not."""
    return re.sub(r"[\\`*_~|<>\[\]&#$@]|(?<=www)\.|:(?=/)", lambda match: f"&#{ord(match[0])};", text)
