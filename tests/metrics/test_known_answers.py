"""Published or independently computed values on public images, through our own metrics and degradations."""

from statistics import fmean

import pytest
import spandrel
import torch

from ftn_platform.evaluation import Evaluator, Point
from ftn_platform.images import decode, quantise, to_tensor
from ftn_platform.metrics import METRICS, luma, psnr
from ftn_platform.networks import Traits
from ftn_platform.tasks import DeJPEG, Denoise, SuperResolution, bicubic

CPU = torch.device("cpu")


def read(path):
    return to_tensor(decode(path.read_bytes(), path.name).pixels)


@pytest.mark.parametrize(
    ("name", "expected", "tolerance"),
    [
        ("psnr", [21.11, 20.99, 27.01, 23.30, 21.62], 0.005),
        ("ssim", [0.6993, 0.9978, 0.9989, 0.9669, 0.6519], 1e-4),
        ("lpips", [0.7614, 0.2090, 0.0544, 0.0475, 0.5971], 2e-4),
        pytest.param("niqe", [15.656, 3.655, 3.234, 3.192, 9.073], 2e-3, marks=pytest.mark.service),
    ],
)
@torch.no_grad()
def test_metrics_on_tid2013(request, reference_data, monkeypatch, name, expected, tolerance):
    if name == "lpips":
        request.getfixturevalue("vgg")
    if name == "niqe":
        monkeypatch.setenv("FTN_WEIGHTS", str(reference_data / "models"))
    metric = METRICS[name].load(CPU)
    pairs = zip(
        *(sorted((reference_data / "tid2013" / kind).iterdir()) for kind in ("distorted", "reference")), strict=True
    )
    assert [metric(*map(read, pair)).item() for pair in pairs] == pytest.approx(expected, abs=tolerance)


def test_dncnn_on_set12(reference_data, shard):
    network = spandrel.ModelLoader().load_from_file(reference_data / "models" / "dncnn_25.pth").model.eval()
    evaluator = Evaluator(Denoise(clip=False), shard(reference_data / "set12"), Traits(colours=1), CPU)
    table = evaluator.measure({0: network.to(memory_format=torch.channels_last)}, [Point(25, 0), Point(50, 0)])
    assert table[Point(25, 0)]["psnr"] == pytest.approx(30.43, abs=0.03)
    assert table[Point(50, 0)]["psnr"] == pytest.approx(17.1, abs=0.06)


def test_bicubic_on_set5(reference_data, shard, vgg):
    evaluator = Evaluator(SuperResolution(vgg_stages=1), shard(reference_data / "set5"), Traits(scale=4), CPU)
    (metrics,) = evaluator.measure({0: lambda x: bicubic.upscale(x, 4)}, [Point(0.5, 0)]).values()
    assert metrics["psnr_y"] == pytest.approx(28.43, abs=0.015)
    assert metrics["score"] == pytest.approx(0, abs=1e-3)  # Bicubic is the score's reference.


@pytest.mark.parametrize(("quality", "expected"), [(10, 27.77), (40, 32.35)])
def test_jpeg_on_live1(reference_data, quality, expected):
    images = [quantise(luma(read(path))) for path in (reference_data / "live1").iterdir()]
    scores = [psnr(DeJPEG().degrade(image, quality, torch.Generator()), image).item() for image in images]
    assert fmean(scores) == pytest.approx(expected, abs=0.005)
