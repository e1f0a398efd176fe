import json
from importlib import resources
from pathlib import Path

import pytest
from typer.testing import CliRunner

from jointflow.cli.app import app
from jointflow.errors import InputError
from jointflow.site.load import load_site
from jointflow.site.model import SiteFiles


def jointflow(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """The example files, under names that say nothing."""
    monkeypatch.chdir(tmp_path)
    for source, name in (("tasks.yaml", "a.yml"), ("gpus.yaml", "b.yaml"), ("yarn-gput1000.csv", "c.csv")):
        Path(name).write_bytes((resources.files("jointflow.configs") / source).read_bytes())
    Path("reviews.csv").write_text("name,text\nme,a fine gpu\n")
    return tmp_path


def test_inventory_gives_totals(lab):
    printed = jointflow("inventory", "b.yaml", "--json")
    assert (len(printed["servers"]), printed["total_devices"]) == (43, 263)
    assert printed["by_owner"] == {"campus": 118, "group": 145}
    assert "43 servers, 263 cards" in jointflow("inventory", "b.yaml")


def test_inventory_of_this_machine_is_written_but_replaces_nothing(lab):
    [here] = jointflow("inventory", "--output", "here.yaml", "--json")["servers"]
    assert jointflow("inventory", "here.yaml", "--json")["servers"][0]["name"] == here["name"]
    with pytest.raises(InputError, match="--force"):
        jointflow("inventory", "--output", "b.yaml")


@pytest.mark.parametrize("kept", ["disk/数据集", "copied"])
def test_init_finds_the_files_by_content_and_the_drive_by_its_folders(lab, kept):
    (data := lab / kept / "cnn数据集/data1").mkdir(parents=True)
    jointflow("init")
    site = load_site(SiteFiles())
    assert (site.tasks_file.name, len(site.inventory), site.reference.file.name) == ("a.yml", 43, "c.csv")
    assert (site.locations[0].address, site.warnings) == (str(data), ())


def test_init_proposes_an_entry_for_a_drive_that_it_cannot_find(lab):
    Path("a.yml").write_text(Path("a.yml").read_text().replace("D:/数据集", "Q:/nowhere"))
    assert jointflow("init", "--json")["unmapped"] == ["Q:/"]
    assert '# "Q:/": /mnt/q' in Path("jointflow.yaml").read_text()
    assert load_site(SiteFiles()).locations[0].address.startswith("Q:/")


def test_init_replaces_a_site_file_only_when_forced(lab):
    Path("jointflow.yaml").write_text("mine")
    with pytest.raises(InputError, match="--force"):
        jointflow("init")
    assert Path("jointflow.yaml").read_text() == "mine"
    assert jointflow("init", "--force", "--map", "D:/=d", "--json")["path_map"] == {"D:/": str(lab / "d")}
