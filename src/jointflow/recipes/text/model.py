"""The text model that the parameters ask for."""

from __future__ import annotations

from collections.abc import Sequence, Sized

from jointflow.recipes.models import TextModel
from jointflow.recipes.run import Run
from jointflow.recipes.text import bag
from jointflow.recipes.text.params import Params


def text_model(
    run: Run, params: Params, outputs: Sequence[str], rows: Sequence[tuple[str, ...]], *, paired: bool
) -> TextModel:
    """`outputs` are the names of the network's outputs, and `rows` the training texts."""
    if params.pretrained:
        from jointflow.recipes.text.bert import build

        return build(run, params.pretrained, params, outputs)
    return bag.build(run, params, len(outputs), rows, paired=paired)


def encoded(run: Run, model: TextModel, texts: tuple[str, ...]) -> Sized:
    run.alive("Encoding the texts")
    return model.encode(texts)
