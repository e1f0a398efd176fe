"""How quickly, and in how much memory, files past a limit are refused: `python -m benchmarks.limits`."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from itertools import repeat
from pathlib import Path
from typing import Any

MOST_SECONDS, MOST_MEGABYTES = 2.0, 500

_TASK = "- {{prefix: T{0}, dataset_name: d, resource: {{CPU: 1, MEMORY: 1, NPU: 1}}}}\n"
_GRID = ", ".join(f"p{n}: {list(range(10))}" for n in range(12))
_READ = """
import sys
from pathlib import Path
from jointflow.cli import main
from jointflow.errors import InputError
role, file = sys.argv[1], Path(sys.argv[2])
try:
    if role == "history":
        from jointflow.history.files import read_history
        read_history(file)
    elif role == "trace":
        from jointflow.site.traces import read_jobs
        read_jobs(file)
    else:
        from jointflow.site.load import load_site
        from jointflow.site.model import SiteFiles
        load_site(SiteFiles(**{role: file}), need_tasks=role == "tasks")
except InputError as error:
    sys.exit(2 if "limit" in str(error) else 1)
"""
_SWEPT = f"dataset_name: d, sweep: {{n: {list(range(500))}}}"
_HISTORY = "job_id,name,started_at,gpus,duration_s,state\n"
# A role, a text, and perhaps a piece to repeat after it: a child's peak memory begins at its parent's.
CASES: dict[str, tuple[Any, ...]] = {
    "file size": ("tasks", "", "#" * 1000, 20_000),
    "nesting": ("tasks", "[" * 1_000_000),
    "alias expansion": (
        "tasks",
        "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30)),
    ),
    "values": ("tasks", "[" + "a," * 1_900_000 + "]"),
    "values, with tabs to mend": ("tasks", "a:\n" + "\t- a\n" * 700_000),
    "tasks a batch": ("tasks", "tasks_config:\n" + "".join(map(_TASK.format, range(10_001)))),
    "sweep size": ("tasks", f"tasks_config: [{{prefix: A, dataset_name: d, sweep: {{{_GRID}}}}}]"),
    "after links": ("tasks", f"tasks_config: [{{prefix: A, {_SWEPT}}}, {{prefix: B, after: A, {_SWEPT}}}]"),
    "params": ("tasks", f"tasks_config: [{{prefix: A, dataset_name: d, params: {{p: {[1] * 90_000}}}}}]"),
    "hosts a range": ("inventory", "- {names: g0 - g999999999999, gpus_per_server: 8}"),
    "servers": ("inventory", "name,gpus\n" + "".join(f"g{n},8\n" for n in range(99_000))),
    "cards": ("inventory", "NodeName=g[1-20000] Gres=gpu:1024"),
    "a table's size": ("history", _HISTORY, "1," * 500 + "\n", 257_000),
    "a table's lines": ("history", _HISTORY, "1,a,2025-01-01T00:00:00,1,60,completed\r\n" * 1000, 6000),
    "a table's columns": ("history", "名", "1234567," * 1000, 31_000),
    "a table's cells": ("history", "名" + _HISTORY, "1234," * 500 + "\r\n", 101_000),
    "a trace's lines": ("trace", "job_id,submit_s,gpus,duration_s\n", "1,0,1,60\n" * 1000, 501),
}


def main() -> int:
    print(f"{'Past the limit on':<28}{'CPU s':>6}{'MB':>6}   targets: {MOST_SECONDS} s, {MOST_MEGABYTES} MB")
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        for name, (role, text, *repeated) in CASES.items():
            with Path(folder, "file").open("w", encoding="utf-8") as file:
                file.write(text)
                file.writelines(repeat(*repeated) if repeated else ())
            process = subprocess.Popen([sys.executable, "-c", _READ, role, "file"], cwd=folder)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            seconds, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000
            met = process.returncode == 2 and seconds <= MOST_SECONDS and megabytes <= MOST_MEGABYTES
            missed |= not met
            print(f"{name:<28}{seconds:>6.2f}{megabytes:>6.0f}   {'refused' if met else 'MISSED'}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
