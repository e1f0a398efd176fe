"""AdamW with a warm-up and a linear decay. Its only state is two moments a weight."""

from __future__ import annotations

import math
from collections.abc import Sequence

import mindspore as ms
import numpy as np
from mindspore import ops

from jointflow.recipes.params import Schedule, TrainingParams

_BETA1, _BETA2, _EPSILON = 0.9, 0.99, 1e-8
_DECAY_EVERY = 8  # steps: decay is so slow that it can be applied in lumps


class AdamW:
    def __init__(
        self, weights: dict[str, ms.Parameter], params: TrainingParams, schedule: Schedule, steps: int
    ) -> None:
        self._weights, self._params, self._schedule, self._steps = weights, params, schedule, steps
        self._update = ops.Adam()  # far faster on CPU than AdamWeightDecay
        self.moments = {
            f"{kind}/{name}": ms.Parameter(ops.zeros(weight.shape, weight.dtype), f"{kind}/{name}", False)
            for name, weight in weights.items()
            for kind in ("mean", "square")
        }

    def apply(self, step: int, gradients: Sequence[ms.Tensor], norm: float) -> None:
        """Take step number `step`, counted from 0, along gradients whose joint length is `norm`."""
        if norm > self._params.max_gradient_norm:
            shrink = ms.Tensor(self._params.max_gradient_norm / norm, ms.float32)
            gradients = [gradient * shrink for gradient in gradients]
        rate = self._rate(step)
        numbers = (_BETA1 ** (step + 1), _BETA2 ** (step + 1), rate, _BETA1, _BETA2, _EPSILON)
        settings = [ms.Tensor(number, ms.float32) for number in numbers]
        decays = self._schedule.weight_decay and (step + 1) % _DECAY_EVERY == 0
        kept = ms.Tensor((1 - rate * self._schedule.weight_decay) ** _DECAY_EVERY, ms.float32)
        for (name, weight), gradient in zip(self._weights.items(), gradients, strict=True):
            if decays and weight.ndim > 1:
                ops.assign(weight, weight * kept)
            self._update(
                weight, self.moments[f"mean/{name}"], self.moments[f"square/{name}"], *settings, gradient
            )

    def _rate(self, step: int) -> float:
        rising = max(1, round(self._params.warmup * self._steps))
        share = min((step + 1) / rising, (self._steps - step) / (self._steps - rising + 1))
        return self._schedule.learning_rate * share


def joint_norm(gradients: Sequence[ms.Tensor], device: str) -> float:
    if device == "CPU":  # where NumPy reads them in place, ten times faster
        arrays = (gradient.asnumpy() for gradient in gradients)
        return math.sqrt(sum(float(np.vdot(array, array)) for array in arrays))
    return math.sqrt(float(ops.addn([ops.square(gradient).sum() for gradient in gradients]).asnumpy()))
