"""A convolutional network whose stages each halve the image and double the channels."""

from __future__ import annotations

import mindspore as ms
from mindspore import nn

from jointflow.recipes.dropout import Dropout
from jointflow.recipes.image.params import Params

_LAST_SIDE = 4


def build(side: int, channels: int, classes: int, params: Params) -> nn.Cell:
    # A stride in place of the first pooling, which would cost more than all the convolutions.
    stem = nn.Conv2d(channels, params.width, 4, stride=2, pad_mode="pad", padding=1)
    cells = [stem, nn.BatchNorm2d(params.width), nn.ReLU()]
    side, channels, width = side // 2, params.width, 2 * params.width
    while side > _LAST_SIDE:
        # Pooling first leaves a quarter as much to normalise.
        cells += [nn.Conv2d(channels, width, 3), nn.MaxPool2d(2, 2), nn.BatchNorm2d(width), nn.ReLU()]
        cells += [_Residual(width) for _ in range(params.layers - 1)]
        side, channels, width = side // 2, width, min(2 * width, 8 * params.width)
    head = nn.Dense(channels * side * side, classes, weight_init="zeros", bias_init="zeros")
    return nn.SequentialCell([*cells, nn.Flatten(), Dropout(params.dropout), head])


class _Residual(nn.Cell):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.SequentialCell([nn.Conv2d(width, width, 3), nn.BatchNorm2d(width), nn.ReLU()])

    def construct(self, x: ms.Tensor) -> ms.Tensor:
        return x + self.branch(x)
