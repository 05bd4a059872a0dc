"""Damaged files never become a version, and a version's damaged files are restored."""

import os
import shutil
from pathlib import Path

import pytest
import torch
from mlflow import MlflowClient

import ftn_platform as ftn
from ftn_platform import storage
from ftn_platform.tracking import MlflowTracker, tracking_uri

DAMAGE = {
    "weights truncated": lambda dial: os.truncate(next(dial.glob("*.safetensors")), 1000),
    "weights missing": lambda dial: next(dial.glob("*.safetensors")).unlink(),
    "description truncated": lambda dial: os.truncate(dial / "model.json", 50),
    "description without its keys": lambda dial: (dial / "model.json").write_text('{"format": 1}'),
    "folder missing": shutil.rmtree,
}


@pytest.fixture
def tracker(copied):
    return MlflowTracker("other")


@pytest.fixture
def register(tracker):
    run, _ = tracker.open("a", "ftn")
    return lambda: tracker.register(run, "a", storage.locate("dial"), "", {})


def files_of(address):
    uri = MlflowClient(tracking_uri()).get_model_version_download_uri(*address.split("/")[1:])
    return Path(uri.removeprefix("file://").replace("%20", " "))


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_model_is_not_registered_until_it_is_saved_again(dial, register, damage):
    dial.save("dial")
    DAMAGE[damage](Path("dial"))
    with pytest.raises(ftn.UserError, match="again"):
        register()
    assert not MlflowClient(tracking_uri()).search_model_versions("name = 'other'")
    dial.save("dial")
    assert register() == "models:/other/1"


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_versions_damaged_files_get_a_message_and_are_restored(dial, register, damage):
    dial.save("dial")
    address = register()
    DAMAGE[damage](files_of(address) / "artifacts" / "dial")
    with pytest.raises(ftn.UserError, match=r"files of models:/other/1, in .* are missing or damaged\. Run the"):
        ftn.load(address)
    assert register() == address
    torch.testing.assert_close(ftn.load(address).state_dict(), dial.state_dict(), rtol=0, atol=0)


def test_the_files_that_only_mlflows_loader_needs_are_restored_too(dial, register):
    dial.save("dial")
    (manifest := files_of(register()) / "MLmodel").unlink()
    register()
    assert manifest.exists()


def test_a_version_is_never_restored_with_other_weights(dial, disturb, register):
    dial.save("dial")
    shutil.rmtree(files_of(register()))
    disturb(dial).save("dial")
    with pytest.raises(ftn.UserError, match="delete that version"):
        register()
    MlflowClient(tracking_uri()).delete_model_version("other", "1")
    assert register() == "models:/other/2"


def test_the_same_command_restores_a_lost_model_and_report(cli, copied, photos, train_again):
    shutil.rmtree(next(copied.glob("artifacts/*/artifacts/model")))
    os.truncate(next(copied.glob("artifacts/*/artifacts/report.html")), 1000)
    commands = [
        ("evaluate", "models:/quickstart/1", photos / "test"),
        ("report", "quickstart"),
    ]
    assert all("missing or damaged" in cli(*command).err for command in commands)
    answer = train_again()
    assert (answer.json["models"][0]["uri"], answer.err.count("reused")) == ("models:/quickstart/1", 2)
    assert [cli(*command).status for command in commands] == [0, 0]
