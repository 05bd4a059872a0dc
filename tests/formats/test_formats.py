"""Files that a release wrote must open in every later one. Add a folder for a new format; never rewrite one."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import ftn_platform as ftn
from ftn_platform import storage
from ftn_platform.data import open_shards
from ftn_platform.images import Picture, decode
from ftn_platform.networks import Pretrained

STORED = Path(__file__).with_name("1")


@pytest.mark.parametrize("folder", sorted((STORED / "models").iterdir()), ids=lambda folder: folder.name)
def test_a_saved_model_gives_the_output_it_gave(folder):
    expected = load_file(STORED / "outputs.safetensors")
    model = ftn.load(folder)
    output = model(expected["input"], alpha=model.alpha_for(model.task.level_at(0.5)))
    torch.testing.assert_close(output, expected[folder.name], atol=1e-4, rtol=1e-4)


def test_a_graph_gives_the_output_it_gave():
    folder = STORED.with_name("graph-1")
    expected = load_file(folder / "outputs.safetensors")
    output = ftn.load(folder / "model")(expected["input"], alpha=0.6)
    torch.testing.assert_close(output, expected["output"], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["adafm-net.pth", "adafm-net.safetensors"])
def test_an_export_gives_its_network_and_its_level(name):
    folder = STORED.with_name("export-1")
    expected, checkpoint = load_file(folder / "outputs.safetensors"), Pretrained(checkpoint=str(folder / name))
    torch.testing.assert_close(checkpoint.build()(expected["input"]), expected["output"], atol=1e-4, rtol=1e-4)
    assert checkpoint.metadata.level == 50


def test_shards_open_whole():
    images = open_shards(storage.locate(STORED / "shards"))
    assert sorted((entry.name, decode(content, "").pixels.shape) for entry, content in images) == [
        (f"{index}.png", (16, 16 + index, 3)) for index in range(3)
    ]


@pytest.mark.parametrize("kept", ["results", "checkpoints"])
def test_a_workspace_goes_on_without_training_again(cli, workspace, kept):
    shutil.copytree(STORED / kept, workspace / kept)
    before = sorted(workspace.glob("checkpoints/*/*"))
    answer = cli("train", STORED / "pipeline.yaml", f"data.train={STORED / 'shards'}", "--untracked", "--json")
    (stored,) = STORED.glob("results/*/model")
    model = ftn.load(answer.json["models"][0]["uri"])
    torch.testing.assert_close(model.state_dict(), ftn.load(stored).state_dict(), rtol=0, atol=0)
    assert sorted(workspace.glob("checkpoints/*/*")) == before


@pytest.mark.parametrize(
    ("task", "sigma", "estimate", "alpha"), [("denoise", 40, 38.2, -0.9923), ("camera", 8, 6.39, -0.9973)]
)
def test_a_saved_estimator_and_fade_give_what_they_gave(task, sigma, estimate, alpha):
    model = ftn.load(STORED.with_name("model-2") / task)
    pixels = np.random.default_rng(0).normal(128, sigma, (64, 64, 3)).clip(0, 255).astype(np.uint8)
    assert model.estimate_level(Picture(pixels)) == pytest.approx(estimate, rel=0.01)
    assert model.alpha_for(sigma / 6) == pytest.approx(alpha, abs=1e-4)
