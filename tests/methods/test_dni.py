"""A dial between two checkpoints."""

import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

import ftn_platform as ftn

QUICK = ("evaluation.levels=3", "evaluation.alphas=3", "evaluation.validation_crop=32", "--json")


def normalised():
    network = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.Conv2d(4, 3, 1))
    network(torch.rand(2, 3, 8, 8))
    return network.eval()


@given(alpha=st.floats(0, 1, width=32))
def test_every_weight_and_statistic_is_the_blend_and_both_ends_are_exact(alpha):
    first, second, x = normalised(), normalised(), torch.rand(1, 3, 6, 6)
    torch.save({"params": second.state_dict()}, "second.pth")
    model = ftn.attach(first, ftn.DNI(checkpoint="second.pth"))
    assert torch.equal(model(x, alpha=0), first(x))
    assert torch.equal(model(x, alpha=1), second(x))
    for key, blend in model.fold(alpha).state_dict().items():
        if blend.is_floating_point():
            assert torch.equal(blend, first.state_dict()[key].lerp(second.state_dict()[key], alpha))


@pytest.fixture
def twins(checkpoint):
    first = shutil.move(checkpoint("Compact"), "first.pth")
    return f"network.checkpoint={first}", f"method.checkpoint={checkpoint('Compact')}"


def test_two_checkpoints_alone_make_a_registered_dial_that_needs_neither_file(cli, twins, workspace, photos):
    (result,) = cli("train", "pretrained", *twins, *QUICK).json["models"]
    first, second = torch.load("first.pth"), torch.load("Compact.pth")
    shutil.rmtree(workspace / "pretrained")
    Path("Compact.pth").unlink()
    model = ftn.load(result["uri"])
    assert (model.task.name, model.alpha_for(0.3)) == ("interpolation", 0.3)
    assert not list(workspace.glob("checkpoints/*/*.safetensors"))
    assert cli("export", result["uri"], "blend.pth", "--alpha", 0.3).status == 0
    assert_close(torch.load("blend.pth"), {key: first[key].lerp(second[key], 0.3) for key in first}, rtol=0, atol=0)
    assert cli("apply", result["uri"], photos / "test" / "0.png", "--level", 0.5, "-o", "out.png").status == 0
    assert ftn.promote(result["uri"])["outcome"] == "promoted"


def test_the_job_goes_by_the_second_files_content_and_steps_fine_tune_it(cli, twins, checkpoint, photos):
    def train(*options):
        options = (*twins, *options, "task.levels=[0,25]", f"data.train={photos / 'train'}", "data.patch=16")
        return cli("train", "pretrained", *options, *QUICK, "--untracked").json["models"][0]["uri"]

    uri, given = train(), torch.load("Compact.pth")
    assert train(f"method.checkpoint={shutil.copy('Compact.pth', 'renamed.pth')}") == uri
    tuned = ftn.load(train("adaptation.steps=2")).fold(1).state_dict()
    assert 0 < max((tuned[key] - given[key]).abs().max() for key in given) < 1e-3
    checkpoint("Compact")
    assert train() != uri


def test_own_exports_bring_their_levels_and_the_wrong_order_is_pointed_out(cli, dial):
    for name, level in (("weak.pth", 20), ("strong.safetensors", 50)):
        ftn.export(dial, name, dial.alpha_for(level))
    command = ("train", "pretrained", "network.checkpoint=weak.pth", "method.checkpoint=strong.safetensors")
    answers = [cli(*command, *levels, *QUICK, "--untracked") for levels in ([], ["task.levels=[50,20]"])]
    assert ftn.load(answers[0].json["models"][0]["uri"]).task.levels == (20, 50)
    assert sorted("wrong order" in answer.err for answer in answers) == [False, True]


def test_mistakes_are_named(cli, twins, checkpoint, dial):
    ftn.export(dial, "skip.pth", 0)
    ftn.export(ftn.attach(ftn.build_network("adafm-net", channels=8, blocks=1), ftn.DNI()), "plain.pth", 0)
    cases = {
        "Give the other as network.checkpoint": ("quickstart", twins[1]),
        "or set method.checkpoint": ("quickstart", "adaptation.steps=0"),
        "another architecture": ("pretrained", twins[0], f"method.checkpoint={checkpoint('ESRGAN')}"),
        "network.skip differs": ("pretrained", "network.checkpoint=skip.pth", "method.checkpoint=plain.pth"),
        "does not exist": ("pretrained", twins[0], "method.checkpoint=none.pth"),
        "Set task.levels": ("pretrained", *twins, "task.name=dejpeg"),
        "data.train is not set": ("pretrained", *twins, "adaptation.steps=5"),
    }
    for cause, arguments in cases.items():
        answer = cli("train", *arguments, "--untracked")
        assert (answer.status, cause in answer.err) == (2, True), answer.err


@pytest.mark.service
def test_the_real_esrgan_twins_export_exactly_their_blend(cli, reference_data):
    weak, strong = (reference_data / "models" / f"realesr-general-{name}.pth" for name in ("wdn-x4v3", "x4v3"))
    options = (f"network.checkpoint={weak}", "method.name=dni", f"method.checkpoint={strong}", "adaptation.steps=0")
    (model,) = cli("train", "pretrained", *options, *QUICK).json["models"]
    first, second = (torch.load(file)["params"] for file in (weak, strong))
    for alpha in (0, 0.25, 0.5, 1):
        assert cli("export", model["uri"], "blend.pth", "--alpha", alpha, "--force").status == 0
        blend = {key: (1 - alpha) * first[key] + alpha * second[key] for key in first}  # As Real-ESRGAN computes it.
        assert_close(torch.load("blend.pth"), blend, rtol=0, atol=0)
