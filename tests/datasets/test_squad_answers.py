import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jointflow.datasets.squad import read_questions
from jointflow.datasets.squad_answers import answer, best_span, place_rows
from jointflow.datasets.squad_scores import baselines, score
from jointflow.datasets.squad_vocabulary import learn_tokenizer
from jointflow.datasets.squad_windows import Splitter, texts_of
from tests.datasets.squad_builders import question

WORDS = st.sampled_from(["Ada", "São", "naïve", "1,000", "(x)", "北京", "🙂", "U.S.", "the", "Zürichsee"])
TOKENIZER = learn_tokenizer(["Who? Ada lives in the São Paulo of 1,000 北京."], words=4)


def rows_of(questions, splitter):
    windows = [window for asked in questions for window in splitter.windows(asked)]
    ids = [w.lay_out(w.question.ids, w.passage.ids, splitter.cls, splitter.sep) for w in windows]
    return windows, [(row, np.arange(len(row)) > w.asked + 1) for row, w in zip(ids, windows, strict=True)]


def answered_by_an_oracle(questions, splitter, may_abstain=False):
    """Through windows, labels, placing and decoding, with a model that knows the labels."""
    windows, rows = rows_of(questions, splitter)
    logits = [np.eye(len(ids))[list(w.answer)] for w, (ids, _) in zip(windows, rows, strict=True)]
    return answer(place_rows(rows, questions, splitter), logits, 40, may_abstain)


@given(st.lists(WORDS, max_size=30), st.lists(WORDS, max_size=30), st.sampled_from([" ", "  ", "\n", "\xa0"]))
def test_an_answer_comes_back_as_it_is_written_from_any_window(before, after, space):
    wanted = f"Paulo{space}Lives"
    asked = question(passage=space.join([*before, wanted, *after]), answers=(wanted,))
    assert answered_by_an_oracle([asked], Splitter(TOKENIZER, 32, 5, 8)) == {"q": wanted}


@given(st.lists(WORDS, max_size=60), st.lists(WORDS, max_size=30), st.integers(1, 100))
def test_windows_fit_their_rows_and_cover_the_passage(passage, asked, stride):
    splitter = Splitter(TOKENIZER, 16, stride, 64)
    windows, rows = rows_of([question(" ".join(asked), " ".join(passage))], splitter)
    assert max(len(ids) for ids, _ in rows) <= 16
    covered = {at for window in windows for at in range(window.start, window.stop)}
    assert covered == set(range(len(windows[0].passage.ids)))


@given(
    st.lists(st.tuples(st.integers(-9, 9), st.integers(-9, 9)), min_size=1, max_size=12), st.integers(1, 5)
)
def test_the_best_span_is_the_best_of_all_that_are_short_enough(scores, longest):
    starts, ends = np.array(scores, float).T
    spans = itertools.combinations_with_replacement(range(len(scores)), 2)
    first, last, value = best_span(starts, ends, longest)
    assert 0 <= last - first < longest
    assert (
        value == starts[first] + ends[last] == max(starts[a] + ends[b] for a, b in spans if b - a < longest)
    )


def test_the_same_question_about_two_passages_gets_two_answers():
    questions = [question(passage=f"{who} lives.", answers=(who,), id=who) for who in ("Ada", "Paulo")]
    assert answered_by_an_oracle(questions, Splitter(TOKENIZER, 32, 8, 8)) == {"Ada": "Ada", "Paulo": "Paulo"}


def test_a_question_that_is_cut_short_is_still_found():
    assert answered_by_an_oracle([question("Who in the São? " * 9)], Splitter(TOKENIZER, 32, 8, 4)) == {
        "q": "Ada"
    }


def test_an_impossible_question_and_an_empty_passage_get_no_answer():
    questions = [question(answers=()), question("In?", "", id="empty"), question("The?", id="sound")]
    answers = answered_by_an_oracle(questions, Splitter(TOKENIZER, 64, 8, 8), may_abstain=True)
    assert answers == {"q": "", "empty": "", "sound": "Ada"}


@pytest.mark.parametrize(
    ("guess", "truths", "exact", "f1"),
    [
        ("the  Denver Broncos!", ("Denver Broncos",), 1, 1),
        ("Broncos", ("Denver Broncos", "the Broncos of Denver"), 0, 2 / 3),
        ("go go go", ("go go home",), 0, 2 / 3),
        ("", ("Denver",), 0, 0),
        ("", (), 1, 1),
        ("Denver", (), 0, 0),
    ],
)
def test_scores_follow_squads_definition(guess, truths, exact, f1):
    assert score([question(answers=truths)], {"q": guess}) == (exact, pytest.approx(f1))


def test_an_unanswered_question_counts_as_wrong():
    assert score([question(), question(id="other")], {"q": "Ada"}) == (0.5, 0.5)


def test_real_questions_survive_the_round_trip(shared):
    questions = read_questions(shared / "data/squad/dev-v1.1.json")
    splitter = Splitter(learn_tokenizer(texts_of(questions)), 128, 64, 32)
    exact, f1 = score(questions, answered_by_an_oracle(questions, splitter))
    assert len(questions) == 1345 and exact > 0.99 and f1 > 0.99
    simple = baselines(questions)
    assert simple["baseline"] < 0.1 < simple["sentence_overlap_f1"] < 0.3
