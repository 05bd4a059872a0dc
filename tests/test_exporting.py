from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import spandrel
import torch
from torch import nn
from torch.testing import assert_close

import ftn_platform as ftn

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
    for size in ((32, 32), (45, 71)):
        for alpha in (0, 0.55, 1) if fixed is None else (fixed,):
            x = torch.rand(1, 3, *size)
            (y,) = session.run(None, {"image": x.numpy()} | ({} if fixed else {"alpha": np.array(alpha, np.float32)}))
            assert_close(torch.from_numpy(y), model(x, alpha=alpha), atol=1e-4, rtol=0)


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
        "--force": ("dial", "mine.pth", "--level", 35),
    }
    for cause, arguments in cases.items():
        answer = cli("export", *arguments)
        assert (answer.status, cause in answer.err) == (2, True), answer.err
    assert Path("mine.pth").read_text() == "original"
    assert cli("export", "dial", "mine.pth", "--level", 35, "--force", "--json").json["alpha"] == 0.3
