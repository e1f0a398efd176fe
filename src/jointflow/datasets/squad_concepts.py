"""Knowledge bases as KT-NET uses them: numbered concepts for each word, and a vector for each concept."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from jointflow.datasets import wordnet
from jointflow.datasets.squad_windows import Tokens
from jointflow.errors import BadData, Problem
from jointflow.reading.tables import read_table
from jointflow.reading.text import read_text

WORDNET_CONCEPTS, NELL_CONCEPTS = 49, 27  # at most, for a word, as in the original's files

_NELL_CONFIDENCE = 0.9
_LONGEST_NAME = 6  # words
# Their WordNet senses mislead: "in" is an inch, "was" Washington, and "who" an organisation.
_FUNCTION_WORDS = frozenset(
    """about after all am an and any are as at be been being but by can could did do does for from had has
    have he her here him his how if in into is it its may me might must my no nor not of on or our out she
    should so some such than that the their them then there these they this those to too up us was we were
    what when where which while who whom whose why will with would you your""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class KnowledgeBase:
    """Concepts are numbered from 1, and 0 is padding."""

    count: int
    vectors: np.ndarray | None  # [count + 1, width]; None: they are to be learned
    most: int
    look_up: Callable[[Sequence[str]], Sequence[Sequence[int]]]  # a text's words to each one's concepts
    files: tuple[Path, ...]

    def concept_ids(self, tokens: Tokens) -> np.ndarray:
        """[pieces, most]. Each piece has its word's concepts."""
        table = np.zeros((len(tokens.words), self.most), np.int32)
        for row, concepts in zip(table, self.look_up(tokens.words), strict=True):
            row[: len(concepts)] = concepts[: self.most]
        return table[tokens.word_of]


def open_wordnet(folder: Path, vectors_file: Path | None, width: int) -> KnowledgeBase:
    """With a file of vectors, only the synsets that it names are concepts."""
    lexicon = wordnet.WordNet(folder)
    files = tuple(lexicon.folder / name for name in wordnet.FILES)
    numbers: dict[int | None, int]
    if vectors_file:
        names, vectors = read_vectors(vectors_file)
        numbers = {lexicon.named(name): number for number, name in enumerate(names, 1)}
        if not numbers.keys() - {None}:
            hint = "Synsets are named like dog.n.01 or __dog_NN_1."
            raise BadData(
                Problem(f"Names no WordNet synset. Its first is {names[0]}.", vectors_file, hint=hint)
            )
        files += (vectors_file,)
    else:
        vectors = np.pad(lexicon.vectors(width), ((1, 0), (0, 0)))
        numbers = {synset: synset + 1 for synset in range(len(lexicon))}

    @cache
    def concepts(word: str) -> list[int]:
        if len(word) < 2 or word in _FUNCTION_WORDS:
            return []
        return [numbers[synset] for synset in lexicon.synsets(word) if synset in numbers]

    count = len(vectors) - 1
    return KnowledgeBase(
        count, vectors, WORDNET_CONCEPTS, lambda text: [concepts(w.lower()) for w in text], files
    )


def open_nell(table_file: Path, vectors_file: Path | None) -> KnowledgeBase:
    """Names in the text get their entity's categories. With vectors, only the categories that have one."""
    beliefs = _read_beliefs(table_file)
    categories = sorted({category for _, category in beliefs})
    names, vectors = read_vectors(vectors_file) if vectors_file else (categories, None)
    numbers = {_last_part(name): number for number, name in enumerate(names, 1)}
    entities: defaultdict[str, list[int]] = defaultdict(list)
    for entity, category in beliefs:
        if category in numbers:
            entities[entity].append(numbers[category])
    if not entities:
        message = f"Names none of the categories in {table_file.name}, such as {categories[0]}."
        raise BadData(Problem(message, vectors_file))
    files = (table_file, vectors_file) if vectors_file else (table_file,)
    return KnowledgeBase(len(names), vectors, NELL_CONCEPTS, lambda text: _mentions(text, entities), files)


def read_vectors(path: Path) -> tuple[list[str], np.ndarray]:
    """Lines of a name and its numbers. The nth is concept n, and row 0 of the matrix is zeros."""
    lines = [(at, line) for at, line in enumerate(read_text(path).split("\n"), 1) if line.strip()]
    if len(lines) > 1 and re.fullmatch(rf"{len(lines) - 1}\s+\d+", lines[0][1].strip()):
        del lines[0]  # word2vec's header
    if not lines:
        raise BadData(Problem("Holds no vectors.", path))
    names, vectors = [], np.zeros((len(lines) + 1, len(lines[0][1].split()) - 1), np.float32)
    for number, (at, line) in enumerate(lines, 1):
        name, *values = line.split()
        try:
            vector = np.array(values, np.float32)
        except ValueError:
            vector = np.array([np.nan])
        if not values or len(vector) != vectors.shape[1] or not np.isfinite(vector).all():
            hint = "Each line is a concept's name and then its numbers, all parted by spaces."
            message = f"{name[:40]} is not followed by {vectors.shape[1] or 'any'} finite numbers."
            raise BadData(Problem(message, path, at, hint))
        names.append(name)
        vectors[number] = vector
    return names, vectors


def _read_beliefs(path: Path) -> list[tuple[str, str]]:
    table = read_table(path, expect=("entity",))
    entity, category = table.find("entity"), table.find("concept", "category", "value")
    if entity is None or category is None:
        message = (
            f"Needs the columns entity and concept (or NELL's Value). It has {', '.join(table.columns)}."
        )
        raise BadData(Problem(message, path))
    relation, probability = table.find("relation"), table.find("probability")
    confidences = [None] * len(table.rows) if probability is None else table.numbers(probability)
    beliefs: dict[tuple[str, str], None] = {}
    for (line, cells), confidence in zip(table.rows, confidences, strict=True):
        if not cells[entity] or not cells[category]:
            raise BadData(Problem("Lacks its entity or its concept.", path, line))
        is_category = relation is None or cells[relation].lower() == "generalizations"
        if is_category and (confidence is None or confidence >= _NELL_CONFIDENCE):
            beliefs[_entity_key(_last_part(cells[entity])), _last_part(cells[category])] = None
    if not beliefs:
        raise BadData(Problem("Gives no entity a category.", path))
    return list(beliefs)


def _mentions(words: Sequence[str], entities: dict[str, list[int]]) -> list[list[int]]:
    """From each word that is not in lower case, the longest run of words that names an entity."""
    keys = [_entity_key(word) for word in words]
    found: list[list[int]] = []
    while (start := len(found)) < len(words):
        concepts, size = [], 1
        if keys[start] and not words[start].islower():
            for stop in range(min(start + _LONGEST_NAME, len(words)), start, -1):
                name = "_".join(filter(None, keys[start:stop]))
                if keys[stop - 1] and name in entities and name not in _FUNCTION_WORDS:
                    concepts, size = entities[name], stop - start
                    break
        found += [concepts] * size
    return found


def _entity_key(name: str) -> str:
    # Chinese is tokenized a character at a time.
    return "_".join(
        re.findall(r"[\u3400-\u9fff]|[^\W_\u3400-\u9fff]+", unicodedata.normalize("NFKC", name).lower())
    )


def _last_part(name: str) -> str:
    """`concept:city:new_york` is `new_york`."""
    name = name.lower()
    return name.rpartition(":")[2] if name.startswith("concept:") else name
