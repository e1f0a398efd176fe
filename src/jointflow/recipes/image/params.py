from __future__ import annotations

from pydantic import Field

from jointflow.datasets.examples import ColumnOptions
from jointflow.recipes.params import TrainingParams


class Params(TrainingParams, ColumnOptions):
    image_size: int | None = Field(None, ge=8, le=1024, description="Default: their own size, up to 32.")
    width: int = Field(32, ge=1, le=1024, description="Channels of the first stage; each stage doubles them.")
    layers: int = Field(1, ge=1, le=32, description="Convolutions a stage.")
    dropout: float = Field(0.1, ge=0, lt=1)
    flip: bool | None = Field(None, description="Mirror images at random. Default: those in colour.")
