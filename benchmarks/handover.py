"""From one trainer's exit to the next one's start on that card, beside plain Prefect limits.

`python -m benchmarks.handover`. Both sides run the same trainer on the same server.
"""

import asyncio
import itertools
import json
import os
import statistics
import sys
import tempfile

from benchmarks.scratch import scratch_lab
from tests.lab import TRAINER, running_services, task

CARDS, TASKS, SECONDS, TARGET_S = 2, 14, 6, 2.0


def main() -> int:
    with scratch_lab() as lab, running_services(lab.home):
        lab.write([task(f"t{n}", params={"seconds": SECONDS}) for n in range(TASKS)], cards=CARDS)
        lab.run()
        ours = _gaps(lab)
        (stamps := lab.folder / "stamps.jsonl").unlink()
        lab.api("v2/concurrency_limits/", {"name": "plain", "limit": CARDS})
        lab.variables |= lab.json("env") | {"STAMPS": str(stamps), "PYTHONPATH": str(TRAINER.parents[1])}
        lab.start("plain", program="benchmarks.handover").wait()
        theirs = _gaps(lab)
    for name, gaps in (("jointflow", ours), ("plain Prefect limits", theirs)):
        print(
            f"{name:22}median {statistics.median(gaps):6.2f} s, worst {max(gaps):6.2f} s, of {len(gaps)} hand-overs"
        )
    print(
        f"ratio of medians {statistics.median(ours) / statistics.median(theirs):.2f}; target: at most {TARGET_S} s"
    )
    return int(statistics.median(ours) > TARGET_S)


def _gaps(lab):
    return [
        after[1] - before[2] for before, after in itertools.pairwise(lab.spans()) if before[0] == after[0]
    ]


def plain_prefect():
    """A subflow for each task, started half a second apart, each waiting for a slot of one limit."""
    from prefect import flow
    from prefect.concurrency.asyncio import concurrency

    free = list(range(CARDS))

    @flow
    async def one(name):
        async with concurrency("plain", occupy=1):
            card = free.pop()
            with tempfile.TemporaryDirectory() as folder:
                variables = dict.fromkeys(("OUTPUT", "CHECKPOINT", "DATA", "AFTER"), folder)
                variables |= {
                    "TASK": name,
                    "SERVER": "gpu1",
                    "DEVICES": str(card),
                    "PARAMS": json.dumps({"seconds": SECONDS}),
                }
                env = os.environ | {f"JOINTFLOW_{key}": value for key, value in variables.items()}
                await (await asyncio.create_subprocess_exec(sys.executable, "-S", TRAINER, env=env)).wait()
            free.append(card)

    @flow
    async def batch():
        async with asyncio.TaskGroup() as group:
            for n in range(TASKS):
                group.create_task(one(f"t{n}"))
                await asyncio.sleep(0.5)

    asyncio.run(batch())


if __name__ == "__main__":
    sys.exit(plain_prefect() if sys.argv[1:] else main())
