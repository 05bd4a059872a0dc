import shutil

import pytest
import torch
from mlflow import MlflowClient

import ftn_platform as ftn
from ftn_platform import storage
from ftn_platform.config import load_pipeline, parse_overrides
from ftn_platform.tracking import MlflowTracker, find_version, tracking_uri


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("FTN_SERVE_TOKEN", raising=False)


@pytest.fixture(scope="session")
def swept(tmp_path_factory, tiny, sweep):
    """A workspace whose registry has models:/study/1. Its validation images are held out of the training ones."""
    home = tmp_path_factory.mktemp("swept") / "home"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FTN_HOME", str(home))
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        overrides = parse_overrides([*tiny, "data.validation=null"])
        variants = {"<script>alert(1)</script>": load_pipeline("quickstart", overrides)}
        outcome = sweep(variants, MlflowTracker("study"))
    return home, outcome


@pytest.fixture
def client(swept, workspace):
    """On a copy of the workspace, which has therefore moved."""
    shutil.copytree(swept[0], workspace)
    find_version("models:/study/1")
    return MlflowClient(tracking_uri())


@pytest.fixture
def trained(swept):
    return ftn.load(swept[1].models[0]["folder"])


@pytest.fixture
def register(client, tmp_path):
    """Makes a dial the next version, with the first one's record of its images."""

    def register(dial, recorded=True):
        folder = tmp_path / f"version {len(client.search_model_versions()) + 1}"
        dial.save(folder / "artifacts" / "dial")
        tags = find_version("models:/study/1").tags if recorded else {}
        version = client.create_model_version("study", storage.locate(folder).as_uri(), tags=dict(tags)).version
        return f"models:/study/{version}"

    return register


@pytest.fixture
def hollow(trained):
    """A dial with `trained`'s very ends, whose far end has two layers scaled up and down by the same factor.

    The scales cancel at α = 1 but not on the way there, where training that sees only the ends never looks.
    """
    far = trained.fold(1)
    with torch.no_grad():
        for parameter in far.tail[3].parameters():
            parameter.mul_(256)
        far.tail[5].weight.div_(256)
    dial = ftn.attach(trained.network, ftn.DNI())
    dial.task, dial.calibration = trained.task, trained.calibration
    for names, transition in zip(dial.adapter.stacks, dial.adapter.transitions, strict=True):
        offsets = [far.get_parameter(name) - trained.network.get_parameter(name) for name in names]
        transition.offset.data.copy_(torch.stack(offsets).flatten(1))
    return dial
