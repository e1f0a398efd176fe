from importlib import resources

from jointflow.deployments.definitions import prefect_yaml


def test_prefect_yaml_is_what_the_definitions_print():
    assert resources.files("jointflow.deployments").joinpath("prefect.yaml").read_text() == prefect_yaml()
