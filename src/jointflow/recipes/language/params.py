from __future__ import annotations

from pydantic import Field

from jointflow.datasets.examples import ColumnOptions
from jointflow.recipes.params import TrainingParams


class Params(TrainingParams, ColumnOptions):
    pretrained: str | None = Field(None, min_length=1, description="A GPT-2 model's name or folder.")
    max_length: int | None = Field(
        None, ge=8, le=16_384, description="The tokens that the model sees at once."
    )
    dropout: float | None = Field(None, ge=0, lt=1)
    width: int = Field(64, ge=4, le=8192, description="Over 64, a multiple of it gives a head for each 64.")
    layers: int = Field(1, ge=1, le=96)
