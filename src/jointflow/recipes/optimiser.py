"""AdamW with a warm-up and a linear decay. Its only state is two moments a weight."""

from __future__ import annotations

import math
from collections.abc import Sequence

import mindspore as ms
from mindspore import ops

from jointflow.recipes.params import Schedule, TrainingParams

_BETA1, _BETA2, _EPSILON = 0.9, 0.99, 1e-8


class AdamW:
    def __init__(
        self, weights: dict[str, ms.Parameter], params: TrainingParams, schedule: Schedule, steps: int
    ) -> None:
        self._weights, self._params, self._schedule, self._steps = weights, params, schedule, steps
        self._update = ops.AdamWeightDecay()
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
        # MindSpore's kernel leaves out Adam's bias correction.
        correction = math.sqrt(1 - _BETA2 ** (step + 1)) / (1 - _BETA1 ** (step + 1))
        numbers = (self._rate(step) * correction, _BETA1, _BETA2, _EPSILON, 0.0)
        *settings, no_decay = (ms.Tensor(number, ms.float32) for number in numbers)
        decay = ms.Tensor(self._schedule.weight_decay / correction, ms.float32)
        for (name, weight), gradient in zip(self._weights.items(), gradients, strict=True):
            mean, square = self.moments[f"mean/{name}"], self.moments[f"square/{name}"]
            self._update(weight, mean, square, *settings, decay if weight.ndim > 1 else no_decay, gradient)

    def _rate(self, step: int) -> float:
        rising = max(1, round(self._params.warmup * self._steps))
        share = min((step + 1) / rising, (self._steps - step) / (self._steps - rising + 1))
        return self._schedule.learning_rate * share


def joint_norm(gradients: Sequence[ms.Tensor]) -> float:
    return math.sqrt(float(ops.addn([ops.square(gradient).sum() for gradient in gradients]).asnumpy()))
