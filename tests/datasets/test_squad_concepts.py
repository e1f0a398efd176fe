import numpy as np
import pytest

from jointflow.datasets.squad_concepts import open_nell, open_wordnet, read_vectors
from jointflow.datasets.squad_vocabulary import learn_tokenizer
from jointflow.datasets.squad_windows import Splitter
from jointflow.datasets.wordnet import DEBIAN_FOLDER, WordNet
from jointflow.errors import BadData
from tests.datasets.squad_builders import write_wordnet


def write(path, text):
    path.write_text(text, encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def real():
    if not (DEBIAN_FOLDER / "index.noun").exists():
        pytest.skip("needs Debian's wordnet-base")
    return WordNet(DEBIAN_FOLDER)


def test_the_real_wordnet_is_read_whole(real):
    assert len(real) == 117_659
    assert len(real.synsets("dog")) == 8  # seven nouns and a verb
    assert real.synsets("Dogs")[:2] == [real.named("dog.n.01"), real.named("__chase_VB_1")]
    assert real.named("goose.n.01") in real.synsets("geese")
    assert real.named("good.a.01") in real.synsets("better")


def test_related_synsets_get_like_vectors(real):
    vectors = real.vectors(32)
    dog, cat, paris, london = (
        vectors[real.named(f"{name}.n.01")] for name in ("dog", "cat", "paris", "london")
    )
    assert min(dog @ cat, paris @ london) > max(dog @ paris, cat @ london) + 5


def test_each_piece_of_a_word_has_the_words_concepts(tmp_path):
    base = open_wordnet(write_wordnet(tmp_path / "wn"), None, 4)
    tokens = Splitter(learn_tokenizer(["in do s g c i t y e"]), 32, 8, 8).tokens("Dogs in cities")
    found = dict(zip(tokens.word_of.tolist(), base.concept_ids(tokens)[:, 0].tolist(), strict=True))
    assert len(tokens.ids) > 3 and found == {0: 2, 1: 0, 2: 4}
    assert base.vectors.shape == (6, 4) and not base.vectors[0].any()


def test_with_vectors_a_concept_is_its_line_and_other_synsets_are_left_out(tmp_path):
    vectors = write(tmp_path / "wn.txt", "__unheard_of_NN_1 0 0\n__city_NN_1 1 2\ngoose.n.01 3 4\n")
    base = open_wordnet(write_wordnet(tmp_path / "wn"), vectors, 32)
    assert base.look_up(["geese", "dog", "City"]) == [[3], [], [2]]
    assert base.vectors[2:].tolist() == [[1, 2], [3, 4]]


def test_a_wordnet_that_is_incomplete_is_refused(tmp_path):
    folder = write_wordnet(tmp_path / "wn")
    write(folder / "data.verb", "")
    with pytest.raises(BadData, match=r"data\.verb is cut short"):
        WordNet(folder)
    (folder / "index.adv").unlink()
    with pytest.raises(BadData, match=r"it lacks index\.adv"):
        WordNet(folder)


@pytest.mark.parametrize("text", ["a 1 2\nb 3 4\n", "\ufeff2 2\r\na\t1.0\t2e0 \r\n\r\nb 3 4"])
def test_vectors_read_the_same_with_a_header_tabs_or_blank_lines(tmp_path, text):
    names, vectors = read_vectors(write(tmp_path / "v.txt", text))
    assert names == ["a", "b"]
    np.testing.assert_array_equal(vectors, [[0, 0], [1, 2], [3, 4]])


@pytest.mark.parametrize("line", ["b 3", "b 3 nan", "b 3 4,5", "b"])
def test_a_bad_vector_is_named_with_its_line(tmp_path, line):
    with pytest.raises(BadData, match=r"v\.txt:2  b is not followed by 2 finite numbers"):
        read_vectors(write(tmp_path / "v.txt", f"a 1 2\n{line}\n"))


NELL_DUMP = """Entity\tRelation\tValue\tProbability
concept:city:new_york\tgeneralizations\tconcept:city\t0.99
concept:city:new_york\tconcept:cityliesonriver\tconcept:river:hudson\t0.99
concept:city:york\tgeneralizations\tconcept:person\t0.95
concept:city:york\tgeneralizations\tconcept:city\t0.5
"""


@pytest.mark.parametrize("table", [NELL_DUMP, "Entity;Concept\nNew York;city\nYork;Person\n"])
def test_the_longest_name_gets_its_entitys_concepts(tmp_path, table):
    base = open_nell(write(tmp_path / "nell.csv", table), None)
    assert base.look_up(["York", "left", "New", "York", ",", "new", "york"]) == [
        [2],
        [],
        [1],
        [1],
        [],
        [],
        [],
    ]


def test_nell_vectors_number_the_concepts(tmp_path):
    table = write(tmp_path / "nell.tsv", NELL_DUMP)
    base = open_nell(table, write(tmp_path / "v.txt", "concept:river 1\nconcept:lake 1\nconcept:city 2"))
    assert base.look_up(["New", "York", "York"]) == [[3], [3], []]
    with pytest.raises(BadData, match="Names none of the categories"):
        open_nell(table, write(tmp_path / "v.txt", "lake 1"))


def test_a_name_matches_however_its_accents_are_composed(tmp_path):
    base = open_nell(write(tmp_path / "nell.csv", "entity,concept\nSa\u0303o Paulo,city\n"), None)
    assert base.look_up(["São", "Paulo"]) == [[1], [1]]
