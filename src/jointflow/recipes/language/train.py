from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import mindspore as ms
import numpy as np

from jointflow.datasets.documents import read_documents
from jointflow.datasets.examples import Tally
from jointflow.recipes.batches import Batch, RowBatches, capped, padded
from jointflow.recipes.language import bytewise
from jointflow.recipes.language.params import Params
from jointflow.recipes.loop import cross_entropy, fit, tensors
from jointflow.recipes.models import LanguageModel
from jointflow.recipes.run import Run
from jointflow.recipes.scoring import in_batches


def train(run: Run, params: Params) -> dict[str, Any]:
    dataset = read_documents(run.content, params, Tally(run.alive))
    run.log("\n".join(dataset.notes()))
    texts = [row.content for row in capped(dataset.train, params)]
    held_out = [row.content for row in dataset.held_out]
    training_bytes, held_out_bytes = _byte_counts(texts), _byte_counts(held_out)
    model = _model(run, params, int(training_bytes.sum()))
    windows = _windows(run, model, texts)

    def make(chosen: np.ndarray, _rng: object) -> Batch:
        return _collate([windows[index] for index in chosen])

    def nats(ids: ms.Tensor, following: ms.Tensor, real: ms.Tensor) -> ms.Tensor:
        logits = model.network(ids)
        return cross_entropy(logits.reshape(-1, logits.shape[-1]), following) * real

    def loss(ids: ms.Tensor, following: ms.Tensor, real: ms.Tensor) -> ms.Tensor:
        return nats(ids, following, real).sum() / real.sum()

    schedule = params.schedule(model.default)
    batches = RowBatches(run, len(windows), make, batch_size=schedule.batch_size, seed=params.seed)
    metrics = fit(run, params, schedule, model.network, loss, batches)

    parts = in_batches(run, sorted(_windows(run, model, held_out), key=len), schedule.batch_size)
    paid = (nats(*tensors(_collate(part))).asnumpy().sum(dtype=np.float64) for part in parts)
    bits = float(sum(paid)) / math.log(2)
    model.save(run.output)
    size = int(held_out_bytes.sum())
    byte_shares = (training_bytes + 1) / (training_bytes + 1).sum()
    return {
        **metrics,
        **dataset.metrics(),
        "train_examples": len(texts) if metrics["steps"] else 0,
        "eval_bytes": size,
        "bits_per_byte": bits / size,
        "baseline": float(-(held_out_bytes * np.log2(byte_shares)).sum() / size),
    }


def _model(run: Run, params: Params, training_bytes: int) -> LanguageModel:
    if params.pretrained:
        from jointflow.recipes.language.gpt2 import build

        return build(run, params.pretrained, params)
    return bytewise.build(params, training_bytes)


def _windows(run: Run, model: LanguageModel, texts: Sequence[str]) -> list[np.ndarray]:
    """Pieces that overlap by one token, so that each token of each text is predicted exactly once."""
    windows = []
    for text in texts:
        run.alive("Encoding the texts")
        ids = np.array([model.start, *model.encode(text)], np.int32)
        windows += [ids[start : start + model.context + 1] for start in range(0, len(ids) - 1, model.context)]
    return windows


def _collate(windows: Sequence[np.ndarray]) -> Batch:
    ids = padded(windows, fill=-1)
    real = (ids[:, 1:] >= 0).astype(np.float32)
    ids = ids.clip(0)
    return ids[:, :-1], ids[:, 1:].reshape(-1), real.reshape(-1)


def _byte_counts(texts: Sequence[str]) -> np.ndarray:
    counts = (np.bincount(np.frombuffer(text.encode(), np.uint8), minlength=256) for text in texts)
    return sum(counts, np.zeros(256, np.int64))
