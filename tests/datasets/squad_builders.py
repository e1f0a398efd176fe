"""Generated SQuAD files, a WordNet of a few synsets, and MindRecords in the original converter's form."""

import json

import numpy as np

from jointflow.datasets.squad import Question

PEOPLE = ["Ada", "Bo", "Cy", "Di", "Ed", "Flo", "Gus", "Hal"]
PLACES = ["Oslo", "New York", "Lima", "São Paulo", "Rome", "Kyiv"]


def question(text="Who?", passage="Ada lives in Oslo.", answers=("Ada",), id="q"):
    start = passage.find(answers[0]) if answers else -1
    return Question(id, text, passage, 0, answers, (start, start + len(answers[0])) if start >= 0 else None)


def squad_document(passages, seed=0, filler=0):
    """Two questions for each passage, which says who lives where."""
    random = np.random.default_rng(seed)
    articles = []
    for number in range(passages):
        person, place = str(random.choice(PEOPLE)), str(random.choice(PLACES))
        passage = "The film is good. " * int(random.integers(filler + 1))
        passage += f"{person} lives in {place}, the city of {seed}{number} dogs."
        asked = {f"Who lives in {place}?": person, f"Where does {person} live?": place}
        entries = [
            {"id": f"{seed}-{number}-{at}", "question": text}
            | {"answers": [{"text": answer, "answer_start": passage.index(answer)}]}
            for at, (text, answer) in enumerate(asked.items())
        ]
        articles.append({"title": f"t{number}", "paragraphs": [{"context": passage, "qas": entries}]})
    return {"version": "1.1", "data": articles}


def write_squad(folder, train=40, dev=8, filler=0):
    folder.mkdir(parents=True, exist_ok=True)
    for seed, (name, passages) in enumerate({"train-v1.1.json": train, "dev-v1.1.json": dev}.items()):
        if passages:
            (folder / name).write_text(json.dumps(squad_document(passages, seed, filler)))
    return folder


def write_wordnet(folder):
    """Synsets 0 to 4: animal, dog, goose, city, and to live."""
    files = {
        "data.noun": [
            "00000010 05 n 01 animal 0 000 | a creature",
            "00000020 05 n 01 dog 0 001 @ 00000010 n 0000 | it barks",
            "00000030 05 n 01 goose 0 001 @ 00000010 n 0000 | it honks",
            "00000040 15 n 01 city 0 000 | a large town",
        ],
        "index.noun": [
            f"{word} n 1 0 1 0 000000{n}0" for n, word in enumerate(["animal", "dog", "goose", "city"], 1)
        ],
        "noun.exc": ["geese goose"],
        "data.verb": ["00000010 42 v 01 live 0 000 | to dwell"],
        "index.verb": ["live v 1 0 1 0 00000010"],
    }
    folder.mkdir(parents=True)
    for part in ("noun", "verb", "adj", "adv"):
        for name in (f"data.{part}", f"index.{part}", f"{part}.exc"):
            (folder / name).write_text("\n".join(["  1 A licence", *files.get(name, [])]) + "\n")
    return folder


def write_original(file, rows, shards=1):
    """As the original converter does: int64, but for the mask, which comes after the ids."""
    from mindspore.mindrecord import FileWriter

    ordered = sorted(rows[0], key=lambda name: name == "input_mask")
    kinds = {name: "float32" if name == "input_mask" else "int64" for name in ordered}
    writer = FileWriter(str(file), shards)
    writer.add_schema({name: {"type": kinds[name], "shape": list(rows[0][name].shape)} for name in ordered})
    writer.write_raw_data([{name: row[name].astype(kinds[name]) for name in ordered} for row in rows])
    writer.commit()
    return file
