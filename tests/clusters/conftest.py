"""These tests, their clusters, their store and their commands all live in one network with only loopback."""

import pytest

from jointflow.embedded import garage
from jointflow.embedded.conda import installed
from jointflow.embedded.stores import Stores
from jointflow.home import Home
from tests.clusters.attempts import Attempts
from tests.clusters.network import loopback_only
from tests.clusters.ray_cluster import running_ray
from tests.clusters.slurm_cluster import running_slurm
from tests.lab import Lab, clear_out, running_services


@pytest.fixture(scope="package")
def network():
    installed(garage.PACKAGE)  # while it can still be fetched
    with loopback_only():
        yield


@pytest.fixture(scope="package")
def head_home(network, tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("head"))
    yield home
    clear_out(home)


@pytest.fixture(scope="package")
def stores(head_home):
    with Stores(head_home) as stores:
        yield stores


@pytest.fixture(scope="package")
def services(head_home):
    with running_services(head_home):
        yield


@pytest.fixture(scope="package")
def slurm_cluster(network):
    with running_slurm() as cluster:
        yield cluster


@pytest.fixture(scope="package")
def ray_cluster(network):
    with running_ray() as cluster:
        yield cluster


@pytest.fixture
def slurm(slurm_cluster, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(slurm_cluster.config))
    yield slurm_cluster
    slurm_cluster.clear()


@pytest.fixture
def ray(ray_cluster):
    ray_cluster.mend()
    return ray_cluster


@pytest.fixture
def lab(tmp_path, head_home, monkeypatch):
    lab = Lab(tmp_path / "site", head_home)
    for name, value in lab.variables.items():
        monkeypatch.setenv(name, value)
    yield lab
    lab.end_commands()


@pytest.fixture
def attempts(request, lab, stores, tmp_path):
    """On the executor that the test is parametrised with. Its nodes don't use the head's home."""
    kind = request.param
    cluster = None if kind == "local" else request.getfixturevalue(kind)
    nodes = {"node_home": str(tmp_path / "nodes" / "$SLURMD_NODENAME")}
    attempts = Attempts(lab, stores, cluster.executor | nodes if cluster else {"kind": kind}, f"{kind}1")
    attempts.cluster = cluster
    yield attempts
    attempts.stop_all()
