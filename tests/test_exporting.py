import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import spandrel
import torch
from torch import nn
from torch.testing import assert_close

import ftn_platform as ftn
from ftn_platform.inference import Calibration
from ftn_platform.tasks import Denoise

slow = pytest.mark.service


@pytest.mark.parametrize("suffix", [".pth", ".safetensors"])
@pytest.mark.parametrize("name", ["DnCNN", "SPAN", "SwinIR"])
def test_spandrel_loads_a_checkpoint_as_the_same_architecture(cli, checkpoint, disturb, name, suffix):
    model = disturb(ftn.attach(ftn.build_network("pretrained", checkpoint=checkpoint(name)), ftn.FTN()), 0.01)
    model.save("dial")
    assert cli("export", "dial", f"out{suffix}", "--alpha", 0.4, "--json").json["difference"] < 1e-4
    loaded, x = spandrel.ModelLoader().load_from_file(f"out{suffix}"), torch.rand(1, 3, 12, 20)
    assert loaded.architecture.name == name
    assert_close(loaded.eval()(x), model(x, alpha=0.4).clamp(0, 1), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("network", "method", "fixed"),
    [
        ("adafm-net", ftn.FTN(), None),
        ("transform-net", ftn.FTN(spatial=True), 0.3),
        pytest.param("cfsnet-10", ftn.CFSNet(), None, marks=slow),
        pytest.param("adafm-net", ftn.AdaFM(), 0.3, marks=slow),
        pytest.param("DRUNet", ftn.DNI(), None, marks=slow),
        pytest.param("SPAN", ftn.FTN(), 0.3, marks=slow),
        pytest.param("SwinIR", ftn.FTN(), None, marks=slow),
    ],
)
def test_onnx_runtime_matches_torch_at_any_alpha_and_size(checkpoint, disturb, network, method, fixed):
    options = {"channels": 4, "blocks": 1}
    if not network.islower():
        network, options = "pretrained", {"checkpoint": checkpoint(network)}
    model = disturb(ftn.attach(ftn.build_network(network, **options), method), 0.01)
    ftn.export(model, "dial.onnx", fixed)
    assert str(Path(ftn.__file__).parent).encode() not in Path("dial.onnx").read_bytes()
    session = onnxruntime.InferenceSession("dial.onnx", providers=["CPUExecutionProvider"])
    for count, *size in ((1, 32, 32), (5, 45, 71)):
        for alpha in (0, 0.55, 1) if fixed is None else (fixed,):
            x = torch.rand(count, 3, *size)
            (y,) = session.run(None, {"image": x.numpy()} | ({} if fixed else {"alpha": np.array(alpha, np.float32)}))
            assert_close(torch.from_numpy(y), model(x, alpha=alpha), atol=1e-4, rtol=0)


def test_onnx_carries_the_table_from_level_to_alpha(dial):
    ftn.export(dial, "dial.onnx", 0.3)
    metadata = json.loads(onnxruntime.InferenceSession("dial.onnx").get_modelmeta().custom_metadata_map["ftn"])
    levels, alphas = zip(*sorted(zip(*metadata["calibration"].values(), strict=True)), strict=True)
    assert np.interp([0, 9, 65], levels, alphas) == pytest.approx([-1, dial.alpha_for(9), dial.alpha_for(65)])
    assert (metadata["task"], metadata["alpha"], metadata["level"]) == ("denoise", 0.3, 35)


@pytest.mark.parametrize(("levels", "fixed"), [((20, 80), None), ((80, 20), None), ((20, 80), -0.25)])
def test_onnx_goes_down_to_off(dial, levels, fixed):
    dial.task, dial.calibration = Denoise(levels=levels), Calibration(levels=levels, alphas=(0, 1))
    ftn.export(dial, "dial.onnx", fixed)
    session, x = onnxruntime.InferenceSession("dial.onnx"), torch.rand(2, 3, 9, 8)
    for alpha in [fixed] if fixed else [dial.alpha_for(7), dial.off_alpha]:
        (y,) = session.run(None, {"image": x.numpy()} | ({} if fixed else {"alpha": np.array(alpha, np.float32)}))
        assert_close(torch.from_numpy(y), x if alpha == dial.off_alpha else dial(x, alpha=alpha))


class OneByOne(nn.Conv2d):
    def forward(self, x):
        return torch.cat([nn.Conv2d.forward(self, image) for image in x.split(1)])


def test_a_network_that_takes_one_image_at_a_time_still_takes_any_batch(disturb):
    model, x = disturb(ftn.attach(OneByOne(3, 3, 3, padding=1), ftn.FTN())), torch.rand(4, 3, 7, 5)
    ftn.export(model, "dial.onnx")
    (y,) = onnxruntime.InferenceSession("dial.onnx").run(None, {"image": x.numpy(), "alpha": np.array(0.7, "f")})
    assert_close(torch.from_numpy(y), model(x, alpha=0.7))


class Sized(nn.Conv2d):
    def forward(self, x):
        return super().forward(x) * (2 if x.shape[3] > 100 else 1)


def test_an_export_that_differs_from_its_model_is_not_written():
    with pytest.raises(ftn.JobError, match="differs from the model"):
        ftn.export(ftn.attach(Sized(3, 3, 1), ftn.FTN()), "dial.onnx", 0.5)
    assert not Path("dial.onnx").exists()


def test_mistakes_are_named_and_overwrite_nothing(cli, dial):
    dial.save("dial")
    ftn.attach(dial.network, ftn.AdaFM()).save("layers")
    Path("mine.pth").write_text("original")
    cases = {
        "--alpha or --level": ("dial", "out.pth"),
        "must end in": ("dial", "out.zip", "--alpha", 1),
        "adds layers": ("layers", "out.pth", "--alpha", 1),
        "blended with the input": ("dial", "out.pth", "--level", 5),
        "--force": ("dial", "mine.pth", "--level", 35),
    }
    for cause, arguments in cases.items():
        answer = cli("export", *arguments)
        assert (answer.status, cause in answer.err) == (2, True), answer.err
    assert Path("mine.pth").read_text() == "original"
    assert cli("export", "dial", "mine.pth", "--level", 35, "--force", "--json").json["alpha"] == 0.3
