import pytest

from jointflow.home import Home
from tests.lab import Lab, clear_out, running_services


@pytest.fixture(scope="session")
def shared_home(tmp_path_factory):
    with running_services(Home(tmp_path_factory.mktemp("home"))) as home:
        yield home


@pytest.fixture
def lab(tmp_path, shared_home, monkeypatch):
    """A site of its own, on a home whose real Prefect and Garage servers all such tests share."""
    monkeypatch.setenv("JOINTFLOW_HOME", str(shared_home.root))
    lab = Lab(tmp_path / "site", shared_home)
    yield lab
    lab.end_commands()
    for folder in (shared_home.root / "attempts").glob("*"):
        (folder / "stop").touch()


@pytest.fixture
def new_lab(tmp_path, home):
    """A site on a home that has never been used."""
    lab = Lab(tmp_path / "site", home)
    yield lab
    lab.end_commands()
    clear_out(home)
