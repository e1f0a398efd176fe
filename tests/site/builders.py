"""Small site files for tests."""

from textwrap import dedent

from jointflow.site.load import read_site
from jointflow.site.model import SiteFiles


def tasks_text(*entries):
    """A task file with one line for each entry, from line 2."""
    return "tasks_config:\n" + "".join(f"  - {{dataset_name: d.csv, {entry}}}\n" for entry in entries)


def read(folder, tasks=None, site=""):
    """The site, and its problems as one text."""
    (folder / "tasks.yaml").write_text(dedent(tasks or tasks_text("prefix: AA")))
    (folder / "jointflow.yaml").write_text("tasks: tasks.yaml\n" + dedent(site))
    result, problems = read_site(SiteFiles(folder / "jointflow.yaml"))
    return result, "\n".join(map(str, problems))


def sound(folder, tasks=None, site=""):
    result, problems = read(folder, tasks, site)
    assert problems == ""
    return result
