import shutil

import pytest


@pytest.fixture(scope="session")
def trained(tmp_path_factory, python, promotable):
    """A workspace with models:/quickstart/1, and what `ftn train` printed."""
    home = str(tmp_path_factory.mktemp("trained") / "my work")
    return home, python("-m", "ftn_platform", "train", "quickstart", *promotable, "--json", FTN_HOME=home).json


@pytest.fixture
def copied(trained, workspace):
    """The test's own copy of that workspace."""
    return shutil.copytree(trained[0], workspace)


@pytest.fixture
def train_again(cli, promotable):
    return lambda: cli("train", "quickstart", *promotable, "--json")
