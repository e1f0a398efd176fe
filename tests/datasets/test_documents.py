import gzip

import pytest

from tests.datasets.builders import as_lines, everything, read, sentence, sizes, write


@pytest.mark.parametrize(
    ("row", "text"),
    [
        (lambda n: {"question": sentence(n), "answer": f"so #### {n}"}, f"{sentence(0)}\nso #### 0"),
        (lambda n: {"text": sentence(n), "url": f"a b c d {n}", "source": "ab"[n % 2]}, sentence(0)),
        (lambda n: {"instruction": sentence(n), "input": "", "output": f"do {n}"}, f"{sentence(0)}\ndo 0"),
        (lambda n: {"problem": sentence(n), "solution": f"x = {n}", "level": n % 2}, f"{sentence(0)}\nx = 0"),
        (lambda n: {"messages": [{"content": sentence(n)}, {"content": "ok"}]}, f"{sentence(0)}\nok"),
        (lambda n: {"poem": f"{sentence(n)} \ud83d"}, f"{sentence(0)} ?"),
    ],
)
def test_rows_with_no_class_become_documents(tmp_path, row, text):
    dataset = read(write(tmp_path, {"a.jsonl": as_lines(map(row, range(30)))}), "language")
    assert (sizes(dataset), everything(dataset)[0].content) == ((24, 6), text)


def test_a_problem_stays_on_one_side_in_all_its_languages(tmp_path):
    for language in ("Go", "Python", "Rust"):
        rows = [
            {"task_id": f"{language}/{n}", "prompt": f"{n} {language}\n", "canonical_solution": f"{n}"}
            for n in range(20)
        ]
        write(tmp_path, {f"{language}/data/a.jsonl.gz": gzip.compress(as_lines(rows).encode())})
    dataset = read(tmp_path, "language")
    train, held_out = ({row.content.split()[0] for row in part} for part in (dataset.train, dataset.held_out))
    assert (sizes(dataset), train & held_out) == ((48, 12), set())


@pytest.mark.parametrize("separator", ["\n", ""])
def test_one_book_is_cut_into_passages_that_lose_nothing(tmp_path, separator):
    book = separator.join(f"第{n}回，话说天下大势。" for n in range(900))
    dataset = read(write(tmp_path, {"book.txt": book.encode("gbk")}) / "book.txt", "language")
    passages = sorted((row.content for row in everything(dataset)), key=book.rindex)
    assert "".join(passages) == book
    assert 0.1 < len(dataset.held_out) / len(passages) < 0.3
