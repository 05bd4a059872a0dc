import shlex
import shutil

import pytest

import ftn_platform as ftn


def test_the_commands_that_follow_the_table_work(cli, tiny, photos):
    answer = cli("train", "quickstart", *tiny, "name=my dial")
    assert "models:/my dial/1" in answer.out
    shutil.copy(photos / "test" / "0.png", "PHOTO.png")
    commands = [shlex.split(line)[1:] for line in answer.out.partition("Next:\n")[2].splitlines()]
    assert [command[0] for command in commands] == ["apply", "evaluate", "report", "ui", "promote"]
    assert [cli(*command).status for command in commands if command != ["ui"]] == [0] * 4


def test_untracked_training_needs_neither_ray_nor_mlflow(python, tiny):
    code = "import sys; sys.modules.update(ray=None, mlflow=None); import ftn_platform.__main__"
    (model,) = python("-c", code, "train", "quickstart", *tiny, "--untracked", "--json").json["models"]
    assert ftn.load(model["uri"]).calibration.levels == (20, 50, 80)


@pytest.mark.parametrize("launcher", ["own", "accelerate"])
def test_two_launched_workers_register_one_model(python, tiny, launcher):
    command = ["-m", "ftn_platform", "train", "quickstart", *tiny, "resources.gpus_per_worker=0", "--json"]
    if launcher == "own":
        answer = python(*command, "resources.workers=2")
    else:
        # With --multi_gpu, Accelerate starts the processes itself, whatever device they then use.
        options = ["--multi_gpu", "--num_processes=2", "--main_process_port=0", "--mixed_precision=bf16"]
        answer = python("-m", "accelerate.commands.launch", *options, *command)
    assert [model["uri"] for model in answer.json["models"]] == ["models:/quickstart/1"]
    assert answer.err.count("on 2 × cpu") == 2


def test_a_failure_with_two_workers_is_one_message(python, tiny):
    options = ["resources.workers=2", "resources.gpus_per_worker=0", "adaptation.learning_rate=1e30", "--untracked"]
    answer = python("-m", "ftn_platform", "train", "quickstart", *tiny, *options)
    assert answer.status == 1
    assert "diverged" in answer.err.splitlines()[-1]


def test_a_job_from_other_code_is_reused_with_a_word(cli, tiny, monkeypatch):
    command = ("train", "quickstart", *tiny, "--untracked")
    assert "another version of the code" not in cli(*command).err + cli(*command).err
    monkeypatch.setattr("ftn_platform.cli.sweep_output.code_version", lambda: "edited")
    assert "another version of the code" in cli(*command).err
