import math

import numpy as np
import pytest

from jointflow.datasets.demo import DEMO_PARAMS, write_demo_data
from tests.datasets.builders import as_lines, sentence, write
from tests.recipes.training import curve, train


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    write_demo_data(folder)
    return lambda name: next(folder.rglob(name))


@pytest.mark.parametrize(
    ("recipe", "name"),
    [("image", "data1.zip"), ("text", "mental_health.csv"), ("text", "dev.jsonl"), ("choice", "ceval.zip")],
)
def test_a_classifier_learns_and_scores_every_held_out_row(tmp_path, demo, recipe, name):
    metrics = train(recipe, demo(name), tmp_path, **DEMO_PARAMS[recipe])
    assert metrics["final_loss"] < metrics["initial_loss"]
    assert metrics["accuracy"] > metrics["baseline"] + 0.15
    assert len((tmp_path / "output/predictions.jsonl").read_text().splitlines()) == metrics["eval_examples"]
    assert curve(tmp_path)[-1]["progress"] == 1


def test_the_language_model_beats_counting_bytes(tmp_path, demo):
    metrics = train("language", demo("GSM8K.jsonl"), tmp_path, **DEMO_PARAMS["language"])
    assert metrics["bits_per_byte"] < metrics["baseline"] - 1


def test_an_untrained_language_model_pays_eight_bits_for_each_byte(tmp_path):
    rows = [{"text": f"{n:02}" + "汉字" * 20} for n in range(10)]
    metrics = train("language", write(tmp_path / "data", {"a.jsonl": as_lines(rows)}), tmp_path, epochs=0)
    assert metrics["eval_bytes"] == 2 * 122
    assert metrics["bits_per_byte"] == pytest.approx(8, abs=0.25)


@pytest.mark.parametrize("width", [32, 128])
def test_the_language_model_cannot_see_ahead(width):
    from mindspore import Tensor

    from jointflow.recipes.language import bytewise, params

    network = bytewise.build(params.Params(width=width, layers=2), 1).network
    logits = network(
        Tensor(np.array([list(b"same start, one end"), list(b"same start, another")], np.int32))
    ).asnumpy()
    np.testing.assert_allclose(logits[0, :12], logits[1, :12], atol=1e-5)
    assert not np.allclose(logits[0, 12], logits[1, 12], atol=1e-3)


def test_a_question_is_scored_only_on_the_options_that_it_has(tmp_path):
    rows = [
        {"question": sentence(n), "choices": list("wxyz"[: 2 + 2 * (n % 2)]), "answer": 0} for n in range(20)
    ]
    data = write(tmp_path / "data", {"train.jsonl": as_lines(rows[:16]), "dev.jsonl": as_lines(rows[16:])})
    metrics = train("choice", data, tmp_path, epochs=0)
    assert metrics["initial_loss"] == pytest.approx((math.log(2) + math.log(4)) / 2, abs=0.05)
