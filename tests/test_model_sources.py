"""Starting from one's own models and exports."""

from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import ftn_platform as ftn
from ftn_platform.config import load_pipeline, load_sweep, sampled
from ftn_platform.model_sources import fetch_checkpoints, with_checkpoint_files
from ftn_platform.recipe import resolve


@pytest.fixture
def quick(tiny):
    return [override for override in tiny if not override.startswith(("network.", "base."))]


def test_a_registered_dial_gives_its_base_and_its_levels_and_steps_continue_the_base(cli, client, trained, quick):
    def train(*options):
        answer = cli("train", "pretrained", *quick, "network.checkpoint=models:/study/1", *options, "--json")
        return ftn.load(answer.json["models"][0]["uri"])

    base, model = trained.network.state_dict(), train()
    assert_close(model.network.state_dict(), base, rtol=0, atol=0)
    assert (model.network.architecture, model.task.levels) == (trained.network.architecture, (20, 80))
    continued = train("base.steps=3").network.state_dict()
    assert 0 < max((continued[key] - base[key]).abs().max() for key in base) < 1e-3


def test_a_folder_gives_its_base_whatever_its_method_and_needs_no_mlflow(python, dial, disturb, quick):
    disturb(ftn.attach(dial.network, ftn.AdaFM())).save("folder")
    code = "import sys; sys.modules.update(ray=None, mlflow=None); import ftn_platform.__main__"
    answer = python("-c", code, "train", "quickstart", *quick, "network.checkpoint=folder", "--untracked", "--json")
    assert_close(ftn.load(answer.json["models"][0]["uri"]).network.state_dict(), dial.network.state_dict())


@pytest.mark.parametrize("suffix", [".pth", ".safetensors"])
@pytest.mark.parametrize("name", ["adafm-net", "cfsnet-10", "esrgan", "transform-net"])
def test_an_export_of_a_built_in_network_loads_again(disturb, name, suffix):
    model = disturb(ftn.attach(ftn.build_network(name, channels=4, blocks=1), ftn.FTN()))
    ftn.export(model, f"own{suffix}", 0.4)
    network, x = ftn.build_network("pretrained", checkpoint=f"own{suffix}"), torch.rand(1, 3, 9, 12)
    assert network.architecture == model.network.architecture
    assert torch.equal(network(x), model.fold(0.4)(x))


def test_an_export_starts_at_the_level_that_it_serves_and_at_the_methods_own_rate(dial):
    ftn.export(dial, "own.pth", dial.alpha_for(35))
    settings = {"network.checkpoint": "own.pth", "data.train": "sample:train"}
    pipeline = resolve(load_pipeline("pretrained", settings))
    assert (pipeline.task.levels, pipeline.adaptation.learning_rate) == ([35, 80], ftn.FullFTN().learning_rate)
    with pytest.raises(ftn.UserError, match=r"made for task\.name=denoise, at level 35"):
        resolve(load_pipeline("pretrained", settings | {"task.name": "dejpeg"}))


def test_every_variant_and_every_later_sample_gets_the_same_file(client):
    search = "search: {seed: {randint: [0, 99]}}\nsamples: 6\nsampler: optuna"
    Path("s.yaml").write_text(f"pipeline: quickstart\nset: {{network.checkpoint: 'models:/study/1'}}\n{search}")
    sweep = fetch_checkpoints(load_sweep("s.yaml", {}))
    pipelines = [*sweep.variants.values(), *(sampled(each, {"seed": 5}) for each in sweep.search.templates.values())]
    (file,) = {pipeline.network.checkpoint for pipeline in pipelines}
    assert Path(file).name == "study-1.safetensors"
    assert with_checkpoint_files(pipelines[0]) == pipelines[0]


def test_a_missing_version_is_named(cli, client):
    answer = cli("train", "quickstart", "network.checkpoint=models:/study/9")
    assert (answer.status, "has no models:/study/9" in answer.err) == (2, True)
