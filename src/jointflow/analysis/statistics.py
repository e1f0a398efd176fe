"""Quantiles of durations, some of which are only lower bounds."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

_FEWEST_FOR_AN_INTERVAL = 6  # with fewer, even the whole range holds the median less than 95% of the time
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Distribution:
    """The Kaplan-Meier estimate of the share of runs that are done by each value, with its 95% band."""

    values: Floats
    shares: Floats
    low: Floats  # NaN where the band is not defined
    high: Floats

    @classmethod
    def of(cls, exact: ArrayLike, at_least: ArrayLike = ()) -> Distribution:
        exact, at_least = np.asarray(exact, dtype=float), np.asarray(at_least, dtype=float)
        if not at_least.size and exact.size < _FEWEST_FOR_AN_INTERVAL:
            return cls.of_sample(exact)
        from scipy import stats  # slow to import, and a quiet night needs none of it

        curve = stats.ecdf(stats.CensoredData(uncensored=exact, right=at_least)).cdf
        if exact.size < _FEWEST_FOR_AN_INTERVAL:
            unknown = np.full(curve.quantiles.size, np.nan)
            return cls(curve.quantiles, curve.probabilities, unknown, unknown)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # the band is undefined at shares of 0 and 1
            band = curve.confidence_interval(0.95, method="log-log")
        return cls(curve.quantiles, curve.probabilities, band.low.probabilities, band.high.probabilities)

    @classmethod
    def of_sample(cls, exact: ArrayLike) -> Distribution:
        """The plain empirical curve, with no band."""
        values, counts = np.unique(np.asarray(exact, dtype=float), return_counts=True)
        unknown = np.full(values.size, np.nan)
        return cls(values, counts.cumsum() / max(counts.sum(), 1), unknown, unknown)

    def quantile(self, share: float) -> float | None:
        """The middle of a flat step, as for an even count's median. None if too many runs are unfinished."""
        reached = self._first(self.shares >= share - _ROUNDING)
        passed = self._first(self.shares > share + _ROUNDING)
        return reached if reached is None or passed is None else (reached + passed) / 2

    def interval(self, share: float) -> tuple[float | None, float | None]:
        """Brookmeyer and Crowley's 95% interval for a quantile. An open end is None."""
        return self._first(self.high >= share), self._first(self.low >= share)

    def share_by(self, values: ArrayLike) -> Floats:
        return np.concatenate(([0.0], self.shares))[np.searchsorted(self.values, values, side="right")]

    def share_under(self, value: float) -> float:
        return float(self.share_by(np.nextafter(value, -np.inf)))

    def distance(self, other: Distribution) -> float:
        """Kolmogorov and Smirnov's: the widest gap between the curves, as far as this one is known."""
        steps = np.concatenate((self.values, other.values))
        if self.shares[-1] < 1 - _ROUNDING:
            steps = steps[steps <= self.values[-1]]
        return float(np.abs(self.share_by(steps) - other.share_by(steps)).max())

    def _first(self, holds: NDArray[np.bool_]) -> float | None:
        return float(self.values[holds.argmax()]) if holds.any() else None


def tail_share(values: ArrayLike) -> float | None:
    """The part of the total that the largest tenth of the values makes up."""
    ordered = np.sort(np.asarray(values, dtype=float))
    if ordered.size < 10:
        return None
    return float(ordered[-math.ceil(ordered.size / 10) :].sum() / ordered.sum())
