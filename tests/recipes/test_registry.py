import subprocess
import sys

import pytest

from jointflow.recipes.registry import check_params, recipe_names, recipe_version


@pytest.mark.parametrize(
    ("recipe", "params", "problems"),
    [
        ("text", {"epochs": 0, "learning_rate": "1e-3", "text_columns": [1, 2], "label_column": 3}, []),
        ("image", {"epoch": 3, "width": 0}, ["no parameter 'epoch'. Did you mean 'epochs'?", "params.width"]),
        ("language", {"epochs": True}, ["params.epochs: should be a number (it is True)"]),
        ("choice", {"learning_rate": float("nan")}, ["params.learning_rate"]),
        ("imgae", {}, ["Did you mean 'image'?"]),
    ],
)
def test_all_faults_of_the_parameters_are_named(recipe, params, problems):
    found = check_params(recipe, params)
    assert len(found) == len(problems)
    assert all(part in message for part, message in zip(problems, found, strict=True))


def test_each_recipe_has_a_version_of_its_own():
    assert len(set(map(recipe_version, recipe_names()))) == len(recipe_names()) >= 5


def test_checking_imports_no_mindspore():
    script = (
        "import sys; from jointflow.recipes.registry import check_params, recipe_names;"
        "print([fault for name in recipe_names() for fault in check_params(name, {})],"
        "'mindspore' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[] False"
