"""BERT or DistilBERT for the text and multiple-choice recipes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import nn, ops
from tokenizers import Encoding, Tokenizer

from jointflow.recipes.batches import Batch, padded
from jointflow.recipes.dropout import Dropout
from jointflow.recipes.models import TextModel
from jointflow.recipes.params import Schedule
from jointflow.recipes.pretrained.layers import Linear
from jointflow.recipes.pretrained.source import ENCODERS, open_pretrained
from jointflow.recipes.pretrained.transformer import Encoder
from jointflow.recipes.pretrained.weights import Weights
from jointflow.recipes.run import Run


def build(run: Run, params: Any, outputs: int) -> TextModel:
    model = open_pretrained(run, params.pretrained, ENCODERS)
    tokenizer = Tokenizer.from_str(model.tokenizer.to_str())
    tokenizer.encode_special_tokens = True
    tokenizer.enable_truncation(model.fit_length(params.max_length, 256))
    network = _Classifier(Encoder(model.shape, params.dropout), outputs, np.random.default_rng(params.seed))
    weights = Weights(model)
    weights.load_body(network.body)
    pooled = weights.load_if_fits(network.pooler, "pooler", "pooler.dense", "pre_classifier")
    if pooled and weights.load_if_fits(network.classifier, "classifier"):
        run.log(f"Starting from {params.pretrained} and its own classifier, whose outputs keep their order")
    else:
        run.log(f"Starting from {params.pretrained}, with a new classifier")
    return TextModel(
        network=network,
        encode=lambda texts: _compact(tokenizer.encode(texts[0], " ".join(texts[1:]) if texts[1:] else None)),
        collate=_collate,
        default=Schedule(epochs=2, batch_size=16, learning_rate=model.shape.learning_rate),
        save=model.save,
    )


class _Classifier(nn.Cell):
    """The heads that Hugging Face puts on the first token, so that a fine-tuned one carries over."""

    def __init__(self, body: Encoder, outputs: int, random: np.random.Generator) -> None:
        super().__init__()
        self.body = body
        self.pooler = Linear(body.dimensions.width, body.dimensions.width, random)
        self.activation = ops.tanh if body.dimensions.family == "bert" else ops.relu
        self.dropout = Dropout(body.dropout.p)
        self.classifier = Linear(body.dimensions.width, outputs, random)

    def construct(self, ids: ms.Tensor, segments: ms.Tensor, mask: ms.Tensor) -> ms.Tensor:
        firsts = ms.Tensor(np.arange(0, ids.size, ids.shape[1], dtype=np.int32))
        summary = ops.gather(self.body(ids, segments, mask), firsts, 0)
        return self.classifier(self.dropout(self.activation(self.pooler(summary))))


def _compact(encoding: Encoding) -> np.ndarray:
    """[tokens, 2]. An Encoding also holds offsets, strings and all that was cut off."""
    return np.array([encoding.ids, encoding.type_ids], np.int32).T


def _collate(rows: Sequence[np.ndarray]) -> Batch:
    mask = padded([np.ones(len(row)) for row in rows]).astype(np.float32)
    return padded([row[:, 0] for row in rows]), padded([row[:, 1] for row in rows]), mask
