import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from jointflow.site.load import load_site
from jointflow.site.model import SiteFiles
from tests.recipes.training import curve, finish, metrics, start

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
POINTS = EXAMPLES / "command/data/points.csv"


def test_the_command_fits_its_line_and_resumes(tmp_path):
    site = load_site(SiteFiles(config=EXAMPLES / "command/jointflow.yaml"))
    assert [task.program.command for task in site.tasks] == [("python", "train.py")]
    output = tmp_path / "output"
    output.mkdir()
    for epochs in (20, 50):
        variables = {"DATA": POINTS, "OUTPUT": output, "CHECKPOINT": tmp_path}
        variables["PARAMS"] = json.dumps({"epochs": epochs, "learning_rate": 0.2})
        environment = os.environ | {f"JOINTFLOW_{name}": str(value) for name, value in variables.items()}
        subprocess.run([sys.executable, "train.py"], cwd=site.program.folder, env=environment, check=True)
    assert [point["step"] for point in curve(tmp_path)] == list(range(1, 51))
    assert json.loads((output / "model.json").read_text()) == pytest.approx(
        {"slope": 3, "offset": 1}, abs=0.1
    )


def test_the_plug_in_is_found_by_its_entry_point_and_trains(tmp_path):
    project = tomllib.loads((EXAMPLES / "plugin/pyproject.toml").read_text())["project"]
    [(group, entries)] = project["entry-points"].items()
    installed = tmp_path / "jointflow_regression-0.1.0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text(f"Name: {project['name']}\nVersion: 0.1.0\n")
    (installed / "entry_points.txt").write_text(f"[{group}]\nregression = {entries['regression']}\n")
    path = os.pathsep.join(map(str, (tmp_path, EXAMPLES / "plugin")))
    finish(start(POINTS, tmp_path, {}, "regression", PYTHONPATH=path))
    assert metrics(tmp_path)["squared_error"] < 0.05 < metrics(tmp_path)["baseline"]
