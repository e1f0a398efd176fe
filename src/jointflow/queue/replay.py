"""A trace of jobs, run through the scheduler. A policy sees only the durations of jobs that had ended."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from statistics import fmean

from jointflow.errors import InputError, Problem
from jointflow.hardware import Card, Cluster, Server
from jointflow.queue import order
from jointflow.queue.explain import never_fits
from jointflow.queue.forecast import Forecaster
from jointflow.queue.model import Estimate, Need, Pool, Profile, Snapshot, Waiting
from jointflow.queue.state import Queue

_REVISIONS = 16  # waiting jobs predicted again for each job that ends, on average
_UNUSED = Estimate(1.0, 1.0, 1.0)  # for the policies that read no estimate


@dataclass(frozen=True, slots=True)
class Job:
    id: str
    submit_s: float
    cards: int
    duration_s: float
    user: str | None = None
    name: str = ""
    line: int | None = None  # in the file that it was read from


@dataclass(frozen=True, slots=True)
class Run:
    job: Job
    start_s: float
    end_s: float
    estimate: Estimate | None  # as it stood when the job started; None if the policy reads none


@dataclass(frozen=True)
class Replay:
    schedule: tuple[Run, ...]  # in the order that the jobs were given
    mean_jct_s: float  # from submission to end
    mean_wait_s: float
    max_wait_s: float
    makespan_s: float  # from the first submission to the last end


def replay(
    jobs: Sequence[Job], pool: Pool | int, policy: str, reference_gpu_s: Sequence[float] = ()
) -> Replay:
    """Replay jobs on a pool, or on so many cards with no servers or limits."""
    pool = flat_pool(pool) if isinstance(pool, int) else pool
    if not jobs:
        raise InputError("There are no jobs to replay.")
    runs = _Replayer(jobs, pool, policy, Forecaster(reference_gpu_s)).run()
    if stuck := [job for number, job in enumerate(jobs) if str(number) not in runs]:
        raise InputError(
            Problem(
                f"Job {job.id} {never_fits(_need(job, pool), pool) or 'is shut out by a drain or limit.'}"
            )
            for job in stuck[:10]
        )
    schedule = tuple(runs[str(number)] for number in range(len(jobs)))
    waits = [run.start_s - run.job.submit_s for run in schedule]
    return Replay(
        schedule,
        mean_jct_s=fmean(run.end_s - run.job.submit_s for run in schedule),
        mean_wait_s=fmean(waits),
        max_wait_s=max(waits),
        makespan_s=max(run.end_s for run in schedule) - min(job.submit_s for job in jobs),
    )


def flat_pool(cards: int) -> Pool:
    return Pool({"pool": Cluster("pool", (Server("pool", tuple(map(Card, range(cards)))),))})


class _Replayer:
    """Jobs are known by their place in the list, so that their ids need not be unique."""

    def __init__(self, jobs: Sequence[Job], pool: Pool, policy: str, forecaster: Forecaster) -> None:
        self._jobs, self._pool, self._forecaster = jobs, pool, forecaster
        self._arrivals = sorted(((job.submit_s, number) for number, job in enumerate(jobs)), reverse=True)
        self._queue = Queue(Snapshot(self._arrivals[-1][0], pool, (), (), policy))
        self._learns = order.is_guarded(policy)
        self._profiles = [Profile(job.name, job.user, job.cards) for job in jobs]
        self._needs = {job.cards: job for job in jobs}
        self._ends: list[tuple[float, int]] = []
        self._ended_since_revision = 0

    def run(self) -> dict[str, Run]:
        queue, arrivals, ends = self._queue, self._arrivals, self._ends
        needs = {cards: _need(job, self._pool) for cards, job in self._needs.items()}
        runs = {}
        while arrivals or queue.waiting:
            now = min(arrivals[-1][0] if arrivals else math.inf, ends[0][0] if ends else math.inf)
            now = min(now, queue.next_timer())
            if now == math.inf:
                break
            queue.advance(now)
            self._end_jobs(now)
            while arrivals and arrivals[-1][0] <= now:
                number = arrivals.pop()[1]
                job = self._jobs[number]
                estimate = self._forecaster.predict(self._profiles[number]) if self._learns else _UNUSED
                queue.submit(Waiting(str(number), job.id, needs[job.cards], estimate, now, number, 0, now))
            for holder in queue.start() if queue.waiting else ():
                job = self._jobs[int(holder.id)]
                runs[holder.id] = Run(
                    job, now, now + job.duration_s, holder.estimate if self._learns else None
                )
                heappush(ends, (now + job.duration_s, int(holder.id)))
        return runs

    def _end_jobs(self, now: float) -> None:
        while self._ends and self._ends[0][0] <= now:
            number = heappop(self._ends)[1]
            self._queue.finish(str(number))
            if self._learns:
                self._forecaster.observe(self._profiles[number], self._jobs[number].duration_s)
                self._ended_since_revision += 1
        if self._learns and self._ended_since_revision * _REVISIONS >= len(self._queue.waiting):
            self._revise()

    def _revise(self) -> None:
        self._ended_since_revision = 0
        estimates: dict[Profile, Estimate] = {}
        for task_id in self._queue.waiting:
            profile = self._profiles[int(task_id)]
            estimate = estimates.get(profile)
            if estimate is None:
                estimate = estimates[profile] = self._forecaster.predict(profile)
            self._queue.revise(task_id, estimate)


def _need(job: Job, pool: Pool) -> Need:
    return Need(job.cards, tuple(pool.clusters))
