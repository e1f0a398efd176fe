"""What would have helped: the period's runs replayed under the other policies, and with more cards."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jointflow.endings import State
from jointflow.queue.replay import Job, replay
from jointflow.site.model import Site
from jointflow.wording import counted, duration

POLICIES = ("fifo", "learned", "makespan")
MOST_JOBS = 1000

_GROWTH = (1.25, 2.0)
_WORTH_SAYING = 0.05  # of the time


@dataclass(frozen=True)
class Scenario:
    policy: str
    cards: int
    mean_wait_s: float
    max_wait_s: float
    mean_jct_s: float
    makespan_s: float


@dataclass(frozen=True)
class WhatIf:
    jobs: int
    left_out: int
    unit: str  # card, or slot where this machine stood in
    pool: str  # where the first scenario's size comes from
    scenarios: tuple[Scenario, ...]  # the site as it is, first
    advice: str


def replay_period(ran: pd.DataFrame, site: Site, reference_gpu_s: Sequence[float]) -> WhatIf | None:
    """One flat pool. Stand-in runs shared a machine's cores, not cards, so the larger kind is replayed alone."""
    ended = ran[(ran["state"] != State.RUNNING) & (ran["ended_at"] > ran["placed_at"])]
    stand_ins, on_cards = ended[ended["stand_in"]], ended[~ended["stand_in"] & (ended["cards"] > 0)]
    if len(stand_ins) > len(on_cards):
        runs, unit = stand_ins.assign(cards=1), "slot"
        cards, pool = _most_in_use(runs), "the most that this machine ran at once"
    else:
        runs, unit = on_cards, "card"
        cards, pool = _cards(runs, site)
    if len(runs) < 2:
        return None

    jobs = _jobs(runs.sort_values(["queued_at", "placed_at"]).tail(MOST_JOBS))
    settings = [(policy, cards) for policy in dict.fromkeys((site.policy, *POLICIES))]
    settings += [(site.policy, more) for more in sorted({math.ceil(cards * growth) for growth in _GROWTH})]
    scenarios = []
    for policy, size in settings:
        result = replay(jobs, size, policy, reference_gpu_s)
        figures = result.mean_wait_s, result.max_wait_s, result.mean_jct_s, result.makespan_s
        scenarios.append(Scenario(policy, size, *figures))
    return WhatIf(len(jobs), len(ended) - len(jobs), unit, pool, tuple(scenarios), _advice(scenarios, unit))


def _cards(runs: pd.DataFrame, site: Site) -> tuple[int, str]:
    """The inventory's cards, unless the runs show that they ran on something else."""
    in_use = _most_in_use(runs)
    servers = site.inventory or ()
    if not runs["imported"].any():  # the local executor has only this machine's part of the inventory
        used = set(runs["server"])
        servers = tuple(server for server in servers if len(used) > 1 or server.name in used)
    owned = sum(len(server.cards) for server in servers)
    return (
        (owned, "as in the inventory") if owned >= in_use else (in_use, "the most that were in use at once")
    )


def _most_in_use(runs: pd.DataFrame) -> int:
    moments = np.concatenate((runs["placed_at"], runs["ended_at"]))
    changes = np.concatenate((runs["cards"], -runs["cards"]))
    return int(changes[np.lexsort((changes, moments))].cumsum().max(initial=0))


def _jobs(runs: pd.DataFrame) -> list[Job]:
    submits = runs["queued_at"] - runs["queued_at"].min()
    held = runs["ended_at"] - runs["placed_at"]
    rows = zip(submits, runs["cards"], held, runs["user"], runs["name"], strict=True)
    return [
        Job(str(number), submit_s, cards, held_s, user or None, name)
        for number, (submit_s, cards, held_s, user, name) in enumerate(rows)
    ]


def _advice(scenarios: Sequence[Scenario], unit: str) -> str:
    now, *others = scenarios
    if now.mean_wait_s < _WORTH_SAYING * now.mean_jct_s:
        return f"Runs hardly wait for {unit}s, so neither another policy nor more {unit}s would have helped much."

    def saving(scenario: Scenario) -> float:
        return now.mean_jct_s - scenario.mean_jct_s

    def gain(scenario: Scenario) -> str:
        return f"would have brought results {duration(saving(scenario))} sooner on average"

    useful = [scenario for scenario in others if saving(scenario) >= _WORTH_SAYING * now.mean_jct_s]
    policy = max((scenario for scenario in useful if scenario.cards == now.cards), key=saving, default=None)
    larger = next((scenario for scenario in useful if scenario.cards > now.cards), None)
    return " ".join(
        (
            f"The {policy.policy} policy {gain(policy)}."
            if policy
            else "No other policy would have done much better.",
            f"{counted(larger.cards - now.cards, f'more {unit}')} {gain(larger)}."
            if larger
            else f"More {unit}s would have changed little.",
        )
    )
