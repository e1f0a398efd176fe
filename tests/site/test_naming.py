import pytest

from jointflow.errors import InputError
from jointflow.site.naming import select_tasks
from tests.site.builders import sound, tasks_text


@pytest.fixture
def tasks(tmp_path):
    text = tasks_text("prefix: AA, task_name_template: '{prefix}-train'", "prefix: S, sweep: {n: [1, 2]}")
    return sound(tmp_path, text).tasks


@pytest.mark.parametrize(
    ("words", "names"),
    [(["aa"], ["AA-train"]), (["S-n=2", "AA-train"], ["AA-train", "S-n=2"]), (["S"], ["S-n=1", "S-n=2"])],
)
def test_tasks_are_selected_by_name_prefix_or_sweep(tasks, words, names):
    assert [task.name for task in select_tasks(tasks, words)] == names


def test_an_unknown_task_gets_a_suggestion(tasks):
    with pytest.raises(InputError, match="Did you mean AA-train"):
        select_tasks(tasks, ["AA-trian"])
