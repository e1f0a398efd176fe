from __future__ import annotations

from pydantic import Field

from jointflow.datasets.examples import ColumnOptions
from jointflow.recipes.params import TrainingParams


class Params(TrainingParams, ColumnOptions):
    pretrained: str | None = Field(
        None, min_length=1, description="A BERT or DistilBERT model's name or folder."
    )
    max_length: int | None = Field(None, ge=8, description="The most tokens of a row.")
    dropout: float | None = Field(None, ge=0, lt=1)
    width: int = Field(16, ge=1, le=4096, description="The size of a term's vector.")
    layers: int = Field(1, ge=0, le=32, description="Hidden layers.")
    vocabulary: int = Field(30_000, ge=1, description="The most words and word pairs to know.")
