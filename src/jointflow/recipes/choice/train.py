from __future__ import annotations

from collections.abc import Sequence, Sized
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import ops

from jointflow.datasets.examples import Tally
from jointflow.datasets.questions import LETTERS, Question, read_questions
from jointflow.recipes.batches import Batch, RowBatches, capped
from jointflow.recipes.choice.params import Params
from jointflow.recipes.loop import cross_entropy, fit, tensors
from jointflow.recipes.models import TextModel
from jointflow.recipes.run import Run
from jointflow.recipes.scoring import in_batches, score_classes
from jointflow.recipes.text.model import encoded, text_model

_ABSENT = -1e9  # added to the score of an option that a question does not have


def train(run: Run, params: Params) -> dict[str, Any]:
    dataset = read_questions(run.content, params, Tally(run.alive))
    run.log("\n".join(dataset.notes()))
    rows = capped(dataset.train, params)
    labels = np.array([LETTERS.index(str(row.label)) for row in rows], np.int32)
    texts = [(row.content.text, *row.content.options) for row in rows]
    model = text_model(run, params, ["score"], texts, paired=True)

    def encode(question: Question) -> list[Sized]:
        return [encoded(run, model, (question.text, option)) for option in question.options]

    inputs = [encode(row.content) for row in rows]

    def make(chosen: np.ndarray, _rng: object) -> Batch:
        return labels[chosen], *_collate(model, [inputs[index] for index in chosen])

    def scores(places: ms.Tensor, absent: ms.Tensor, *pairs: ms.Tensor) -> ms.Tensor:
        return ops.gather(model.network(*pairs).reshape(-1), places, 0) + absent

    def loss(right: ms.Tensor, *questions: ms.Tensor) -> ms.Tensor:
        return cross_entropy(scores(*questions), right).mean()

    schedule = params.schedule(model.default)
    lengths = [max(map(len, options)) for options in inputs]
    batches = RowBatches(
        run, len(rows), make, batch_size=schedule.batch_size, seed=params.seed, lengths=lengths
    )
    metrics = fit(run, params, schedule, model.network, loss, batches)

    predicted = []
    for part in in_batches(run, dataset.held_out, schedule.batch_size):
        logits = scores(*tensors(_collate(model, [encode(row.content) for row in part]))).asnumpy()
        predicted += [LETTERS[number] for number in logits.argmax(1)]
    model.save(run.output)
    classes = list(LETTERS[: max(len(row.content.options) for row in (*rows, *dataset.held_out))])
    return (
        metrics
        | dataset.metrics()
        | score_classes(run, rows, dataset.held_out, predicted)
        | {"classes": classes}
    )


def _collate(model: TextModel, questions: Sequence[Sequence[Sized]]) -> Batch:
    """All pairs as one batch, after each question's places in it."""
    counts = np.array([len(options) for options in questions])
    present = np.arange(counts.max()) < counts[:, None]
    places = (present.cumsum().reshape(present.shape) - 1).astype(np.int32)
    pairs = model.collate([pair for options in questions for pair in options])
    return places, np.where(present, 0, _ABSENT).astype(np.float32), *pairs
