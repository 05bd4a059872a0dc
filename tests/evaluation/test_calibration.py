"""The way down to Off, and the learned estimator, on photos that it has not seen."""

import io
from importlib.resources import files

import numpy as np
import pytest
import torch
from PIL import Image

import ftn_platform as ftn
from ftn_platform import storage
from ftn_platform.data import shard_once
from ftn_platform.evaluation import Evaluator, calibrate
from ftn_platform.images import Picture
from ftn_platform.tasks import DeJPEG, Denoise, jpeg

PHOTO = np.array(Image.open(files("skimage") / "data" / "chelsea.png"))


def calibrated(task, folder):
    """A dial whose network blurs."""
    network = torch.nn.Conv2d(3, 3, 3, padding=1, groups=3, bias=False, padding_mode="replicate")
    network.weight.data.fill_(1 / 9)
    dial, images = ftn.attach(network, ftn.DNI()), shard_once("sample:train", storage.locate(folder))
    calibrate(dial, Evaluator(task, images, dial.traits, torch.device("cpu"), crop=32), 3, 3, images, batches=128)
    return dial


@pytest.fixture(scope="module")
def denoiser(tmp_path_factory):
    return calibrated(Denoise(), tmp_path_factory.mktemp("shards"))


def noisy(sigma):
    return np.rint(PHOTO + np.random.default_rng(0).normal(0, sigma, PHOTO.shape)).clip(0, 255).astype(np.uint8)


def compressed(pixels, quality):
    return np.array(Image.open(io.BytesIO(jpeg.encode(pixels, quality))))


@pytest.mark.parametrize(("sigma", "quality"), [(0, 0), (0, 60), (10, 0), (40, 0), (40, 50), (40, 85), (100, 0)])
def test_the_level_is_found_from_clean_to_beyond_the_dial_and_after_jpeg(denoiser, sigma, quality):
    pixels = compressed(noisy(sigma), quality) if quality else noisy(sigma)
    assert denoiser.estimate_level(Picture(pixels)) == pytest.approx(sigma, rel=0.15, abs=3)


def test_borders_invisible_pixels_and_bit_depth_do_not_move_the_estimate(denoiser):
    pixels = noisy(30)
    opacity = np.full_like(pixels[..., :1], 255)
    strip = opacity * (np.arange(pixels.shape[1]) // 24 == 3)[:, None]
    opacity[100:] = 0
    for picture in (
        Picture(np.pad(pixels, ((300, 300), (0, 0), (0, 0)))),
        *(Picture(np.pad(pixels, ((n, n), (n, n), (0, 0)), constant_values=255)) for n in (16, 30, 100)),
        Picture(np.where(strip, pixels, 0), strip),
        Picture(np.where(opacity, pixels, PHOTO), opacity),
        Picture(pixels.astype(np.uint16) * 257),
    ):
        assert denoiser.estimate_level(picture) == pytest.approx(30, rel=0.15)
    with pytest.raises(ftn.UserError, match="16×16"):
        denoiser.estimate_level(Picture(pixels[:15]))


def test_weaker_noise_gets_more_of_the_input_and_a_saved_model_keeps_all_this(denoiser):
    table = denoiser.level_table
    assert table.levels[:5] == (0, 2.5, 5, 10, 20)
    assert -1 == table.alphas[0] < table.alphas[1] < table.alphas[2] < table.alphas[3] <= 0
    denoiser.save("saved")
    loaded = ftn.load("saved", network=denoiser.network)
    assert loaded.level_table == table
    assert loaded.estimate_level(Picture(noisy(30))) == denoiser.estimate_level(Picture(noisy(30)))


def test_a_jpeg_file_gives_its_own_quality_and_a_copy_in_another_format_gets_an_estimate(tmp_path):
    dial = calibrated(DeJPEG(), tmp_path)
    assert dial.estimate_level(Picture(PHOTO), jpeg.encode(PHOTO, 37)) == 37
    assert dial.estimate_level(Picture(compressed(PHOTO, 15))) == pytest.approx(15, abs=8)
    assert dial.estimate_level(Picture(PHOTO)) > 85
