import pytest

from tests.datasets.builders import as_csv, as_lines, as_parquet, everything, read, sentence, sizes, write


def options(n):
    return [f"option {n} {word}" for word in ("north", "east", "south", "west")]


def lettered(n):
    return {
        "id": n,
        "question": sentence(n),
        **dict(zip("ABCD", options(n), strict=True)),
        "answer": "ABCD"[n % 4],
    }


def listed(answer):
    return lambda n: {"question": sentence(n), "choices": options(n), "answer": answer(n)}


def arc(n):
    keys = list("1234" if n % 5 == 0 else "ABCD")
    return {"question": sentence(n), "choices": {"text": options(n), "label": keys}, "answerKey": keys[n % 4]}


def original_arc(n):
    choices = [{"text": text, "label": key} for key, text in zip("ABCD", options(n), strict=True)]
    return {"question": {"stem": sentence(n), "choices": choices}, "answerKey": "ABCD"[n % 4]}


def sciq(n):
    wrong = [option for option in options(n) if option != options(n)[n % 4]]
    distractors = {f"distractor{number}": option for number, option in enumerate(wrong, 1)}
    return {"question": sentence(n), **distractors, "correct_answer": options(n)[n % 4], "support": "it is"}


def headerless(rows):
    return as_csv([{key: cell for key, cell in row.items() if key != "id"} for row in rows], header=False)


LAYOUTS = {
    "ceval.csv": (lambda n: lettered(n) | {"explanation": f"it is {'ABCD'[n % 4]} of course"}, as_csv),
    "mmlu.csv": (lettered, headerless),
    "index.parquet": (listed(lambda n: n % 4), as_parquet),
    "from_one.jsonl": (listed(lambda n: str(n % 4 + 1)), as_lines),
    "letter.jsonl": (listed(lambda n: f"({'abcd'[n % 4]})"), as_lines),
    "text.jsonl": (listed(lambda n: options(n)[n % 4]), as_lines),
    "python_list.csv": (listed(lambda n: n % 4), as_csv),
    "numpy_list.csv": (listed(lambda n: n % 4), lambda rows: as_csv(rows).replace("', '", "' '")),
    "arc.parquet": (arc, as_parquet),
    "original_arc.jsonl": (original_arc, as_lines),
    "sciq.jsonl": (sciq, as_lines),
    "hellaswag.jsonl": (lambda n: {"ctx": sentence(n), "endings": options(n), "label": str(n % 4)}, as_lines),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_gives_the_question_and_its_right_option(tmp_path, name):
    row, form = LAYOUTS[name]
    rows = everything(read(write(tmp_path, {name: form([row(n) for n in range(24)])}), "choice"))
    found = [(each.content.text, each.content.options["ABCD".index(each.label)]) for each in rows]
    assert found == [(sentence(n), options(n)[n % 4]) for n in range(24)]
    assert {each.label for each in rows} == set("ABCD")


def test_with_no_training_split_the_labelled_rows_are_pooled(tmp_path):
    unanswered = [{key: cell for key, cell in lettered(n).items() if key != "answer"} for n in range(50, 90)]
    unanswered[7]["A"] = "A"
    files = {
        "dev/a.csv": map(lettered, range(4)),
        "val/a.csv": map(lettered, range(4, 40)),
        "test/a.csv": unanswered,
    }
    write(tmp_path, {name: as_csv(list(rows)) for name, rows in files.items()})
    dataset = read(tmp_path, "choice")
    assert (sizes(dataset), dataset.metrics()["unlabelled_rows"]) == ((32, 8), 40)
    assert sizes(read(tmp_path, "choice", train_split="dev", eval_split="val")) == (4, 36)


def test_an_answer_that_is_no_option_is_counted_as_unreadable(tmp_path):
    rows = [lettered(n) for n in range(20)]
    rows[2]["answer"], rows[5]["answer"], rows[7]["A"] = "E", "AC", ""
    dataset = read(write(tmp_path, {"a.csv": as_csv(rows)}), "choice")
    assert [problem.line for problem in dataset.tally.unreadable] == [4, 7]
    assert [(len(row.content.options), row.label) for row in everything(dataset) if row.line == 9] == [
        (3, "C")
    ]


def test_options_that_look_like_headings_do_not_make_a_header(tmp_path):
    rows = [lettered(n) for n in range(20)]
    rows[9] |= {"A": "Input", "B": "Output"}
    assert sum(sizes(read(write(tmp_path, {"a.csv": headerless(rows)}), "choice"))) == 20
