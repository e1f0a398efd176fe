"""A transformer's parts. Tokens lie flat, as [rows * length, width].

On CPU a transpose, or a broadcasting sum, costs MindSpore ten to thirty times a plain sum of that size,
so these layers use neither where the tensor is large.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import mindspore as ms
import numpy as np
from mindspore import nn, ops

MASKED = -1e9

Random = np.random.Generator | None  # None starts from zeros, for weights that are about to be loaded

_times_transposed = ops.MatMul(transpose_b=True)
batch_times = ops.BatchMatMul()
batch_times_transposed = ops.BatchMatMul(transpose_b=True)


def parameter(random: Random, *shape: int, deviation: float = 0.02) -> ms.Parameter:
    values = random.standard_normal(shape, np.float32) * deviation if random else np.zeros(shape, np.float32)
    return ms.Parameter(ms.Tensor(values))


class Linear(nn.Cell):
    def __init__(self, inputs: int, outputs: int, random: Random) -> None:
        super().__init__()
        self.weight = parameter(random, outputs, inputs)
        self.bias = parameter(None, outputs)

    def construct(self, x: ms.Tensor) -> ms.Tensor:
        return ops.bias_add(_times_transposed(x, self.weight), self.bias)


class Embedding(nn.Cell):
    def __init__(self, count: int, width: int, random: Random) -> None:
        super().__init__()
        self.weight = parameter(random, count, width)

    def construct(self, ids: ms.Tensor) -> ms.Tensor:
        return ops.gather(self.weight, ids.reshape(-1), 0)

    def logits(self, x: ms.Tensor) -> ms.Tensor:
        return _times_transposed(x, self.weight)


class Norm(nn.Cell):
    def __init__(self, width: int, epsilon: float) -> None:
        super().__init__()
        self.weight = ms.Parameter(ms.Tensor(np.ones(width, np.float32)))
        self.bias = parameter(None, width)
        self.normalise = ops.LayerNorm(1, 1, epsilon)

    def construct(self, x: ms.Tensor) -> ms.Tensor:
        return self.normalise(x, self.weight, self.bias)[0]


class Heads:
    """One batch's layout by attention head, and what each position may not attend to."""

    def __init__(self, rows: int, length: int, heads: int, bias: ms.Tensor) -> None:
        """`bias` is [rows, 1, 1 or length, length]."""
        order = np.arange(rows * length * heads, dtype=np.int32).reshape(rows, length, heads)
        order = order.transpose(0, 2, 1).reshape(-1)
        self._by_head, self._by_token = ms.Tensor(order), ms.Tensor(np.argsort(order).astype(np.int32))
        self._rows, self._length, self._heads = rows, length, heads
        self.bias = ops.tile(bias, (1, heads, length // bias.shape[2], 1)).reshape(-1, length, length)

    def split(self, x: ms.Tensor) -> ms.Tensor:
        each = x.shape[1] // self._heads
        return ops.gather(x.reshape(-1, each), self._by_head, 0).reshape(-1, self._length, each)

    def join(self, x: ms.Tensor) -> ms.Tensor:
        return ops.gather(x.reshape(-1, x.shape[2]), self._by_token, 0).reshape(self._rows * self._length, -1)


class Attention(nn.Cell):
    def __init__(self, width: int, random: Random) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (Linear(width, width, random) for _ in range(4))

    def construct(self, x: ms.Tensor, heads: Heads) -> ms.Tensor:
        query, key, value = (heads.split(project(x)) for project in (self.query, self.key, self.value))
        scores = batch_times_transposed(query * query.shape[2] ** -0.5, key) + heads.bias
        return self.out(heads.join(batch_times(softmax(scores), value)))


def softmax(scores: ms.Tensor) -> ms.Tensor:
    return ops.softmax(scores.reshape(-1, scores.shape[-1]), -1).reshape(scores.shape)


def _gelu(x: ms.Tensor) -> ms.Tensor:
    return x * (ops.erf(x * math.sqrt(0.5)) * 0.5 + 0.5)


def _tanh_gelu(x: ms.Tensor) -> ms.Tensor:
    # (1 + tanh z) / 2 is sigmoid(2z), and MindSpore's CPU tanh is good to only four places.
    scale = 2 * math.sqrt(2 / math.pi)
    return x * ops.sigmoid(x * (x * x * (0.044715 * scale) + scale))


ACTIVATIONS: dict[str, Callable[[ms.Tensor], ms.Tensor]] = {
    "gelu": _gelu,
    "gelu_new": _tanh_gelu,
    "gelu_pytorch_tanh": _tanh_gelu,
    "relu": ops.relu,
}
