"""What each task may run on: its clusters' cards, this machine's own, or this machine's CPU standing in."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from jointflow.errors import InputError
from jointflow.hardware import Card, Cluster, Limit, Selector, Server
from jointflow.home import Home
from jointflow.planning.limits import card_limits
from jointflow.planning.probe import can_train_on
from jointflow.queue.explain import never_fits
from jointflow.queue.model import Need, Pool
from jointflow.site.machine import this_machine
from jointflow.site.model import Program, Site, Task
from jointflow.wording import counted

THIS_MACHINE = "max_parallel"


class Hardware:
    """Gathers a batch's clusters and limits as its tasks' needs are asked for."""

    def __init__(self, site: Site, home: Home) -> None:
        self.clusters: dict[str, Cluster] = {}
        self.notices: dict[str, str] = {}  # by topic, so that each is said once
        self._site, self._home = site, home
        self._keys: dict[tuple[str, bool], str] = {}
        self._pools: dict[tuple[str, ...], Pool] = {}

    def need(self, task: Task, program: Program, cluster_names: Sequence[str]) -> Need:
        """What the task asks of the queue. InputError, with the numbers, if it can never fit."""
        stand_in = bool(task.cards) and not self._can_use_own_cards(program)
        keys = tuple(self._key(name, stand_in or not self.machine.cards) for name in cluster_names)
        clusters = [self.clusters[key] for key in keys]
        cores, memory_gb = self._cut_down(task, clusters)
        need = Need(task.cards, keys, self._requires(task, clusters), cores, memory_gb)
        if keys not in self._pools:
            self._pools[keys] = Pool(dict(zip(keys, clusters, strict=True)))
        if shortfall := never_fits(need, self._pools[keys]):
            raise InputError(shortfall)
        return need

    @property
    def limits(self) -> list[Limit]:
        return [*card_limits(self.inventory), *self._task_limits()]

    @cached_property
    def machine(self) -> Server:
        machine = this_machine()
        short_name = machine.name.split(".")[0].casefold()
        listed = (
            server
            for server in self._site.inventory or ()
            if server.name.split(".")[0].casefold() == short_name
        )
        entry = next(listed, None)
        return replace(machine, name=entry.name, owner=entry.owner) if entry else machine

    @cached_property
    def inventory(self) -> tuple[Server, ...]:
        if self._site.inventory is not None:
            return self._site.inventory
        if self.machine.cards:
            return (self.machine,)
        widest = max((task.cards for task in self._site.tasks), default=1)
        slots = max(widest, self.side_by_side)
        return (Server(self.machine.name, tuple(Card(index, type="pretend") for index in range(slots))),)

    @cached_property
    def side_by_side(self) -> int:
        """How many tasks train at once when this machine stands in."""
        return self._max_parallel or max(1, int(self.machine.cores or 1))

    def stand_in_cores(self, task: Task) -> int:
        share = max(1, int(self.machine.cores or 1) // self.side_by_side)
        return max(task.cards, min(share, int(task.cores or share)), 1)

    @cached_property
    def _max_parallel(self) -> int | None:
        executors = [cluster.executor for cluster in self._site.clusters.values()]
        return min(
            (each.max_parallel for each in executors if each.kind == "local" and each.max_parallel),
            default=None,
        )

    def _can_use_own_cards(self, program: Program) -> bool:
        if not self.machine.cards:
            return False
        kind = self.machine.cards[0].kind
        if program.command or can_train_on(kind, program.python, self._home):
            return True
        self.notices["probe"] = f"MindSpore can't use this machine's {kind}s. `jointflow doctor` says why."
        return False

    def _key(self, name: str, stand_in: bool) -> str:
        """A cluster's key tells it from another batch's cluster of the same name but other hardware."""
        if (name, stand_in) not in self._keys:
            servers = self._site.clusters[name].select.pick(self.inventory if stand_in else [self.machine])
            cluster = Cluster(name, servers, stand_in=stand_in, this_machine=not stand_in)
            key = self._keys[name, stand_in] = (
                f"{name}@{hashlib.sha256(repr(cluster).encode()).hexdigest()[:12]}"
            )
            self.clusters[key] = cluster
            self._say_what_trains(stand_in)
        return self._keys[name, stand_in]

    def _say_what_trains(self, stand_in: bool) -> None:
        if stand_in:
            self.notices["stand-in"] = (
                f"This machine stands in: the cards are pretend, "
                f"and tasks train on its CPU, {self.side_by_side} at a time."
            )
        elif self._site.inventory is not None:
            cards = counted(len(self.machine.cards), "card")
            self.notices["own"] = f"Tasks train on this machine's {cards}, within the inventory's limits."

    def _requires(self, task: Task, clusters: Sequence[Cluster]) -> Selector:
        if self._site.inventory is None and not self.machine.cards:
            if task.requires != Selector():
                self.notices["requires"] = (
                    "With no inventory and no cards, `requires` has nothing to select from."
                )
            return Selector()
        if not task.cards or task.requires.kind or task.card_kind is None:
            return task.requires
        kinds = {card.kind for cluster in clusters for server in cluster.servers for card in server.cards}
        if task.card_kind in kinds or not kinds:
            return replace(task.requires, kind=task.card_kind)
        lack = f"{task.card_kind}s, and there are only {kinds.pop()}s"
        if not self._site.substitute_cards:
            raise InputError(f"asks for {lack}. Change its resource, or set substitute_cards: true.")
        self.notices["kind"] = f"Tasks ask for {lack}: those serve instead (substitute_cards: false refuses)."
        return task.requires

    def _cut_down(self, task: Task, clusters: Sequence[Cluster]) -> tuple[float, float]:
        cores, memory_gb = task.cores or 0.0, task.memory_gb or 0.0
        most_cores, most_memory_gb = self.machine.cores or cores, self.machine.memory_gb or memory_gb
        if cores > most_cores or memory_gb > most_memory_gb:
            self.notices["cut"] = (
                f"Cores and memory are cut down to this machine's {most_cores:g} cores and {most_memory_gb:.1f} GB."
            )
        if all(cluster.this_machine for cluster in clusters):
            return min(cores, most_cores), min(memory_gb, most_memory_gb)
        return cores, memory_gb

    def _task_limits(self) -> list[Limit]:
        """`max_parallel` covers all that trains here; without it, only the CPU's tasks need a ceiling."""
        keys = frozenset(
            key for key, cluster in self.clusters.items() if cluster.stand_in or self._max_parallel
        )
        return [Limit(THIS_MACHINE, self.side_by_side, per_task=True, clusters=keys)] if keys else []
