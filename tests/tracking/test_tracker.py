"""What a finished `ftn train` leaves in a real MLflow store."""

import shutil
from pathlib import Path

import mlflow
import numpy as np
import pytest
import torch

import ftn_platform as ftn
from ftn_platform.tracking import MlflowTracker, tracking_uri


@pytest.fixture
def outcome(trained, monkeypatch):
    monkeypatch.setenv("FTN_HOME", trained[0])
    return trained[1]


@pytest.fixture
def client(outcome):
    return mlflow.MlflowClient(tracking_uri())


def test_each_job_is_a_child_run_with_its_configuration_data_and_code(client, outcome):
    parent = client.get_run(outcome["run_id"])
    children = client.search_runs([parent.info.experiment_id], f"tags.mlflow.parentRunId = '{outcome['run_id']}'")
    assert sorted(run.info.run_name for run in children) == ["base", "ftn-full"]
    for run in children:
        assert run.data.params.items() >= {"network.channels": "8", "task.clip": "true", "base.ema": "0.999"}.items()
        assert run.data.tags.keys() >= {"ftn.data.train", "ftn.data.test", "ftn.code_version"}
        assert len(client.get_metric_history(run.info.run_id, "loss")) >= 20
        assert len(client.get_metric_history(run.info.run_id, "progress/score")) == 2
        assert client.list_artifacts(run.info.run_id, "checkpoints")[0].file_size > 1000


def test_alpha_curves_are_at_integer_steps_beside_an_alpha_metric(client, outcome):
    (model,) = outcome["models"]

    def history(name):
        return sorted((metric.step, metric.value) for metric in client.get_metric_history(model["run_id"], name))

    assert history("alpha") == [(0, 0), (50, 0.5), (100, 1)]
    assert [value for _, value in history("test_curve/psnr_50")] == [
        point["psnr"] for point in model["test"]["levels"][1]["curve"]
    ]
    assert "pictures/samples.png" in [file.path for file in client.list_artifacts(model["run_id"], "pictures")]
    assert client.list_artifacts(model["run_id"], "images")


def test_a_version_links_to_its_run_and_holds_no_pickle(client, outcome):
    version = client.get_model_version("quickstart", "1")
    assert version.run_id == outcome["models"][0]["run_id"]
    folder = Path(client.download_artifacts(version.run_id, "model"))
    suffixes = {path.suffix for path in folder.rglob("*") if path.is_file()}
    assert ".safetensors" in suffixes
    assert not suffixes & {".pkl", ".pt", ".pth", ".pyc"}


def test_a_version_loads_by_number_and_by_alias(client, outcome):
    client.set_registered_model_alias("quickstart", "champion", "1")
    expected = ftn.load(outcome["models"][0]["folder"])
    for address in ("models:/quickstart/1", "models:/quickstart@champion"):
        model = ftn.load(address)
        torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=0)
        assert model.calibration == expected.calibration


@pytest.mark.parametrize("address", ["models:/quickstart/9", "models:/other/1", "models:/quickstart@none", "models:/x"])
def test_an_address_that_names_nothing_is_a_users_mistake(outcome, address):
    with pytest.raises(ftn.UserError, match="models:/"):
        ftn.load(address)


PYFUNC = """
import sys, mlflow, numpy as np, pytest
model, x = mlflow.pyfunc.load_model("models:/quickstart/1"), np.load("x.npy")
np.savez("y.npz", alpha=model.predict(x, params={"alpha": 0.4}), level=model.predict(x, params={"level": 35}))
with pytest.raises(ValueError, match="exactly one"):
    model.predict(x, params={"alpah": 0.4})
assert "artifacts" in sys.modules["ftn_platform"].__file__, "the version's own code was not used"
"""


def test_pyfunc_takes_alpha_or_level_and_brings_its_own_code(outcome, python):
    x = torch.rand(2, 3, 15, 18)
    np.save("x.npy", x.numpy())
    answer = python("-c", PYFUNC, MLFLOW_TRACKING_URI=tracking_uri())
    assert answer.status == 0, answer.err
    model = ftn.load("models:/quickstart/1")
    for name, alpha in (("alpha", 0.4), ("level", model.alpha_for(35))):
        np.testing.assert_allclose(np.load("y.npz")[name], model(x, alpha=alpha).clamp(0, 1).detach(), atol=1e-5)


def test_a_copied_workspace_stands_on_its_own(trained, monkeypatch, tmp_path):
    monkeypatch.setenv("FTN_HOME", str(shutil.copytree(trained[0], tmp_path / "moved")))
    assert ftn.load("models:/quickstart/1").task.name == "denoise"
    client = mlflow.MlflowClient(tracking_uri())
    addresses = [
        client.get_experiment_by_name("quickstart").artifact_location,
        client.get_run(trained[1]["run_id"]).info.artifact_uri,
        client.get_model_version_download_uri("quickstart", "1"),
    ]
    assert all(address.startswith((tmp_path / "moved").as_uri()) for address in addresses)


def test_mlflows_old_file_store_is_refused_with_the_cure(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "./mlruns")
    with pytest.raises(ftn.UserError, match="sqlite:///"):
        ftn.load("models:/quickstart/1")


def test_a_duplicate_of_a_version_is_removed(client, outcome):
    first = client.get_model_version("quickstart", "1")
    client.create_model_version("quickstart", first.source, first.run_id, first.tags)
    address = MlflowTracker("quickstart").register(first.run_id, first.tags["ftn.key"], None, "", {})
    assert address == "models:/quickstart/1"
    assert [int(version.version) for version in client.search_model_versions()] == [1]


def test_a_server_that_is_down_at_the_start_gets_a_message_without_the_password(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://me:hunter2@127.0.0.1:1")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with pytest.raises(ftn.UserError, match=r"MLflow at http://127\.0\.0\.1:1 does not answer"):
        MlflowTracker("quickstart")


def test_points_of_fast_steps_share_transactions_and_all_arrive_before_a_checkpoint_or_the_end(monkeypatch):
    monkeypatch.setattr("ftn_platform.tracking.tracker._BATCH_SECONDS", 1e6)
    tracker = MlflowTracker("curves")
    (run, _), client = tracker.open("a", "base"), mlflow.MlflowClient(tracking_uri())

    def log(steps):
        for step in steps:
            tracker.log(run, {step: {"loss": 1 / step}})

    def stored():
        return sorted(point.step for point in client.get_metric_history(run, "loss"))

    log(range(1, 6))
    assert stored() == [1]
    tracker.attach(run, "checkpoints/latest.safetensors", b"weights")
    assert stored() == list(range(1, 6))
    log(range(6, 9))
    tracker.set_status(run, "KILLED")
    assert stored() == list(range(1, 9))
    monkeypatch.setattr("ftn_platform.tracking.tracker._BATCH_SECONDS", 0)
    log([9, 10])
    assert stored() == list(range(1, 11))
