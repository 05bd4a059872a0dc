"""The example plug-in, and a Tune script of the user's own, on a real Ray."""

import json
import os
from pathlib import Path

import pytest

pytestmark = pytest.mark.service

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"
USE = """
import mlflow
from fastapi.testclient import TestClient
from ftn_platform.serving.options import Options
from ftn_platform.serving.routes import create_app
from ftn_platform.tracking import tracking_uri

client = TestClient(create_app(Options(model="models:/study/1"), None), "http://127.0.0.1")
assert client.post("/v1/apply?level=9", content=open("{photo}", "rb").read()).content.startswith(b"\\x89PNG")
mlflow.set_tracking_uri(tracking_uri())
print(client.get("/v1/model").text, open(mlflow.pyfunc.get_model_dependencies("models:/study/1")).read())
"""
SEARCH = """
import json, os, sys
import ftn_platform as ftn
from ftn_platform.config import parse_overrides

trial = ftn.trainable("quickstart", parse_overrides(sys.argv[1:]))
import ray
from ray import tune

ray.init(include_dashboard=False, log_to_driver=False)
results = tune.Tuner(
    trial,
    param_space={"adaptation": {"learning_rate": tune.loguniform(1e-4, 1e-2)}},
    tune_config=tune.TuneConfig(metric="score", mode="max", num_samples=2),
    run_config=tune.RunConfig(storage_path=os.getcwd(), verbose=0),
).fit()
assert not results.errors, results.errors
print(json.dumps([{key: result.metrics[key] for key in ("uri", "training_iteration")} for result in results]))
"""


def test_a_plug_in_is_swept_on_ray_and_served(python, cli, tiny, photos):
    assert python("-m", "pip", "install", "--no-deps", "--target", "site", EXAMPLE).status == 0
    path = os.pathsep.join(filter(None, [str(Path("site").absolute()), os.environ.get("PYTHONPATH")]))
    variants = {"biases": {"method.name": "biases"}}
    Path("study.yaml").write_text(json.dumps({"pipeline": "quickstart", "variants": variants}))
    options = [*(key for key in tiny if not key.startswith("network.")), "network.name=plain", "task.name=impulse"]
    (model,) = python("-m", "ftn_platform", "sweep", "study.yaml", *options, "--json", PYTHONPATH=path).json["models"]
    assert [row["level"] for row in model["test"]["levels"]] == [2, 11, 20]

    used = python("-c", USE.format(photo=photos / "test" / "0.png"), PYTHONPATH=path)
    assert '"task":"impulse","method":"biases"' in used.out, used.err
    assert "ftn-example-plugin==1.0" in used.out
    assert "If a plug-in provides it" in cli("evaluate", model["uri"], photos / "test").err


def test_a_users_own_search_shares_one_base_and_registers_each_trial(python, tiny, workspace):
    answer = python("-c", SEARCH, *tiny)
    assert answer.status == 0, answer.err
    trials = json.loads(answer.out.splitlines()[-1])
    assert sorted(trial["uri"] for trial in trials) == ["models:/quickstart/1", "models:/quickstart/2"]
    assert [trial["training_iteration"] for trial in trials] == [3, 3]
    assert len(list(workspace.glob("results/*/network.safetensors"))) == 1


def test_a_trial_takes_no_gpu_that_tune_did_not_give_it(python, tiny):
    script = SEARCH.replace("ray.init(", "ray.init(num_gpus=1, ").replace("num_samples=2", "num_samples=1")
    answer = python("-c", script, *tiny, "resources.gpus_per_worker=1")
    assert "Tune gave this trial no GPU" in answer.err
