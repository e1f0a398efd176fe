"""Linear regression on a table of numbers. The shared loop brings resume, progress and several cards."""

import numpy as np
from mindspore import Tensor, nn

from jointflow.errors import BadData
from jointflow.reading.tables import read_table
from jointflow.recipes.batches import RowBatches, capped
from jointflow.recipes.loop import fit
from jointflow.recipes.params import Schedule


def train(run, params):
    table = read_table(run.content)
    target = table.find(params.target)
    numbers = np.array([table.numbers(column) for column in range(len(table.columns))], np.float32).T
    if target is None or len(numbers) < 5 or np.isnan(numbers).any():
        raise BadData(f"{run.data.name} needs a column {params.target!r}, five rows, and no empty cell.")
    x, y = np.delete(numbers, target, axis=1), numbers[:, [target]]
    order = np.random.default_rng(0).permutation(len(x))
    held_out, rows = order[: len(x) // 5], np.array(capped(order[len(x) // 5 :], params))

    def make(chosen, _rng):
        return x[rows[chosen]], y[rows[chosen]]

    def loss(inputs, wanted):
        return ((network(inputs) - wanted) ** 2).mean()

    network = nn.Dense(x.shape[1], 1)
    schedule = params.schedule(Schedule(epochs=40, batch_size=16, learning_rate=0.2))
    batches = RowBatches(run, len(rows), make, batch_size=schedule.batch_size, seed=params.seed)
    return fit(run, params, schedule, network, loss, batches) | {
        "eval_examples": len(held_out),
        "squared_error": float(loss(Tensor(x[held_out]), Tensor(y[held_out]))),
        "baseline": float(((y[held_out] - y[rows].mean()) ** 2).mean()),
    }
