"""A measured figure beside its target."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    least: float | None = None
    most: float | None = None
    timed: bool = False

    @property
    def met(self) -> bool:
        return (self.least is None or self.value >= self.least) and (
            self.most is None or self.value <= self.most
        )


def report(figures: Iterable[Figure]) -> int:
    """Print the figures as they come, and give the exit code."""
    missed = False
    for figure in figures:
        bounds = (("at least", figure.least), ("at most", figure.most))
        target = ", ".join(f"{word} {bound:g}" for word, bound in bounds if bound is not None)
        value = f"{figure.value:,.0f}" if figure.value >= 1000 else f"{figure.value:.3f}"
        print(f"{figure.name:66} {value:>8}  {target}{'' if figure.met else '  MISSED'}", flush=True)
        missed |= not figure.met
    return int(missed)
