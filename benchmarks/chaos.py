"""Many tasks under random faults, on real processes: `python -m benchmarks.chaos [TASKS FAULTS SEED]`."""

from __future__ import annotations

import os
import random
import signal
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import psutil
import sqlalchemy as sa

from benchmarks.scratch import scratch_lab
from jointflow.embedded.service import PREFECT, STORE, Service
from jointflow.ledger import schema
from jointflow.ledger.database import Ledger
from tests.lab import is_alive, processes_of, task, wait_for

KINDS = (
    "kill the batch",
    "kill a trainer",
    "kill an attempt",
    "kill the server",
    "kill the store",
    "cancel",
    "restart",
)


@dataclass
class Outcome:
    faults: Counter
    harm: dict
    attempts: int
    batches: int
    seconds: float


def run_chaos(lab, task_count, fault_count, seed) -> Outcome:
    """The seed fixes the tasks and the order of the faults. Whenever the batch ends, `retry` is run."""
    rng, began = random.Random(seed), time.monotonic()
    tasks = [
        task(f"t{n:03}", rng.choice([1, 1, 1, 2, 4]), {"seconds": rng.uniform(1, 4)}, retries=1)
        for n in range(task_count)
    ]
    lab.write(tasks, cards=8)
    plan = [kind for _ in range(fault_count) for kind in rng.sample(KINDS, len(KINDS))][:fault_count]
    ledger, faults = Ledger.open(lab.home), Counter()
    batch = lab.start("run")
    wait_for(lambda: lab.stamps("start"))
    while len(_completions(ledger)) < task_count:
        if batch.poll() is not None:
            unfinished = {each["prefix"] for each in tasks} - _completions(ledger).keys()
            batch = lab.start("retry", *sorted(unfinished))  # by name, or it would leave the cancelled
        # Spread over the first four fifths of the work, so that each fault finds something to hit.
        due = len(lab.stamps("start")) >= 0.8 * task_count * faults.total() / fault_count
        if plan and due and _inject(plan[0], lab, batch, rng):
            faults[plan.pop(0)] += 1
        time.sleep(rng.uniform(0.2, 0.8))
    batch.wait()
    with Service(lab.home, PREFECT).used():
        lab.command("status")
        slots = lab.slots_in_use()
        unended = lab.api(
            "flow_runs/count",
            {"flow_runs": {"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}}},
        )
    with suppress(AssertionError):
        wait_for(lambda: not processes_of(lab.home), 30)
    finished = Counter(stamp["task"] for stamp in lab.stamps("end") if stamp["code"] == 0)
    harm = {
        "tasks lost": task_count - len(finished),
        "tasks completed twice": sum(count > 1 for count in _completions(ledger).values()),
        "cards double-booked": len(lab.overlaps()),
        "slots left over": slots,
        "flow runs left open": unended,
        "processes left over": len(processes_of(lab.home)),
    }
    with ledger.reading() as connection:
        counts = [
            connection.scalar(sa.select(sa.func.count()).select_from(each))
            for each in (schema.attempts, schema.batches)
        ]
    return Outcome(faults, harm, *counts, round(time.monotonic() - began))


def _inject(kind, lab, batch, rng) -> bool:
    """Say whether there was anything to hit."""
    training = [stamp for stamp in lab.stamps("start")[-12:] if is_alive(stamp["pid"])]
    if not training or batch.poll() is not None:
        return False
    victim, service = rng.choice(training), Service(lab.home, STORE if kind == "kill the store" else PREFECT)
    with suppress(psutil.NoSuchProcess):
        if kind == "kill the batch":
            os.killpg(batch.pid, signal.SIGKILL)
        elif kind in ("kill a trainer", "kill an attempt"):
            psutil.Process(victim["pid" if kind == "kill a trainer" else "supervisor"]).kill()
        elif kind == "cancel":
            lab.start("cancel", victim["task"])
        elif kind == "restart":  # of everything, as at a power cut
            for process in processes_of(lab.home):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        elif process := service.is_ready() and service.process():
            process.kill()
        else:
            return False
        return True
    return False


def _completions(ledger) -> Counter:
    completed = schema.attempts.c.state == "completed"
    with ledger.reading() as connection:
        return Counter(
            connection.scalars(sa.select(schema.tasks.c.name).join(schema.attempts).where(completed))
        )


if __name__ == "__main__":
    with scratch_lab() as scratch:
        outcome = run_chaos(scratch, *(map(int, sys.argv[1:]) if sys.argv[1:] else (200, 50, 1)))
    print(
        f"{outcome.faults.total()} faults, {outcome.attempts} attempts, {outcome.batches} batches, {outcome.seconds} s"
    )
    for what, count in (*outcome.faults.items(), *outcome.harm.items()):
        print(f"{count:5}  {what}")
    sys.exit(any(outcome.harm.values()))
