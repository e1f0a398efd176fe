"""50 and 500 trivial tasks on the 263-card inventory and the default SQLite server.

`python -m benchmarks.many_tasks [SMALL LARGE]`
"""

import json
import os
import sys
import time
from importlib import resources

import yaml

from benchmarks.scratch import scratch_lab
from tests.lab import running_services, task

MOST_MEGABYTES, MOST_GROWTH = 300, 1.2


def measure(count):
    """Seconds a task, the peak memory of the batch's process, and how many tasks or subflows did not complete."""
    inventory = yaml.safe_load(resources.files("jointflow.configs").joinpath("gpus.yaml").read_text())
    with scratch_lab() as lab, running_services(lab.home):
        lab.write(
            [task(f"t{n}", command=["true"]) for n in range(count)],
            inventory=inventory,
            executor={"max_parallel": 263},
        )
        began, process = time.monotonic(), lab.start("run", "--json")
        megabytes = os.wait4(process.pid, 0)[2].ru_maxrss * 1024 / 1e6
        seconds = time.monotonic() - began
        batch = json.loads(process.files[0].read_text())
        which = {
            "parent_flow_run_id": {"any_": [batch["flow_run_id"]]},
            "state": {"type": {"any_": ["COMPLETED"]}},
        }
        subflows = lab.api("flow_runs/count", {"flow_runs": which})
    lost = count - min(subflows, sum(each["state"] == "completed" for each in batch["tasks"]))
    print(
        f"{count:5} tasks: {seconds:5.0f} s, {seconds / count:.2f} s a task, {megabytes:.0f} MB, {lost} lost",
        flush=True,
    )
    return seconds / count, megabytes, lost


if __name__ == "__main__":
    small, large = map(measure, map(int, sys.argv[1:] or (50, 500)))
    growth = large[0] / small[0]
    print(
        f"time a task grew {growth:.2f} times; targets: none lost, under {MOST_MEGABYTES} MB, at most {MOST_GROWTH}"
    )
    sys.exit(bool(small[2] or large[2] or large[1] >= MOST_MEGABYTES or growth > MOST_GROWTH))
