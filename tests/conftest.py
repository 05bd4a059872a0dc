import importlib
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings
from PIL import Image

import ftn_platform as ftn
from ftn_platform import storage
from ftn_platform.cli import main
from ftn_platform.config import Sweep, load_pipeline, parse_overrides
from ftn_platform.data import shard_once
from ftn_platform.inference import Calibration
from ftn_platform.metrics import VGG16
from ftn_platform.recipe import resolve
from ftn_platform.tasks import Denoise
from ftn_platform.training import Workers
from ftn_platform.workflow.plan import Plan
from ftn_platform.workflow.recorder import Untracked
from ftn_platform.workflow.scheduler import run_here, run_sweep

settings.register_profile(
    "quick", max_examples=25, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
torch.set_num_threads(1)  # pytest-xdist uses the other cores.


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """Each test has its own working directory and workspace, and reaches no service of the user's."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FTN_HOME", str(tmp_path / "work space"))
    for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS", "FTN_SERVE_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    torch.manual_seed(0)
    return tmp_path / "work space"


@pytest.fixture(scope="session")
def reference_data():
    if not os.environ.get("FTN_TEST_DATA"):
        pytest.skip("FTN_TEST_DATA does not name the folder of reference data")
    return Path(os.environ["FTN_TEST_DATA"])


@pytest.fixture(scope="session")
def vgg():
    try:
        return VGG16.path()
    except ftn.UserError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Small crops of real photos in the folders train, validation and test."""
    root = tmp_path_factory.mktemp("photos")
    sources = {"train": ("astronaut.png", 6), "validation": ("chelsea.png", 2), "test": ("coffee.png", 2)}
    for split, (name, count) in sources.items():
        (root / split).mkdir()
        photo = np.asarray(Image.open(files("skimage") / "data" / name))
        for index in range(count):
            crop = photo[100 + 20 * index :, 60 * index + 50 :][: 48 + index, : 64 - index]
            Image.fromarray(crop).save(root / split / f"{index}.png")
    return root


@pytest.fixture(scope="session")
def tiny(photos):
    """Overrides that shrink the quickstart to a second of training."""
    return [
        *(f"data.{split}={photos / split}" for split in ("train", "validation", "test")),
        *("network.channels=8", "network.blocks=1", "data.patch=16", "data.batch=4"),
        *("base.steps=30", "adaptation.steps=20", "training.validations=2", "training.precision=fp32"),
        *("evaluation.levels=3", "evaluation.alphas=3"),
    ]


@pytest.fixture
def pipeline(tiny):
    return lambda *overrides: resolve(load_pipeline("quickstart", parse_overrides([*tiny, *overrides])))


@pytest.fixture(scope="session")
def sweep():
    """Runs variants one after another in this process, as the sweep `study`."""

    def sweep(variants, tracker=None, watch=lambda job, event: None):
        plan = Plan(variants if isinstance(variants, Sweep) else Sweep("study", variants))
        return run_sweep(plan, partial(run_here, Workers(0)), tracker or Untracked(), watch)

    return sweep


@pytest.fixture(scope="session")
def swept(tmp_path_factory, tiny, sweep):
    """A workspace whose registry has models:/study/1. Its validation images are held out of the training ones."""
    from ftn_platform.tracking import MlflowTracker  # tests/gpu runs without MLflow.

    home = tmp_path_factory.mktemp("swept") / "home"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FTN_HOME", str(home))
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        overrides = parse_overrides([*tiny, "data.validation=null"])
        variants = {"<script>alert(1)</script>": load_pipeline("quickstart", overrides)}
        outcome = sweep(variants, MlflowTracker("study"))
    return home, outcome


@pytest.fixture
def client(swept, workspace):
    """On a copy of the workspace, which has therefore moved."""
    from mlflow import MlflowClient

    from ftn_platform.tracking import find_version, tracking_uri

    shutil.copytree(swept[0], workspace)
    find_version("models:/study/1")
    return MlflowClient(tracking_uri())


@pytest.fixture
def trained(swept):
    return ftn.load(swept[1].models[0]["folder"])


@pytest.fixture
def register(client, tmp_path):
    """Makes a dial the next version, with the first one's record of its images."""
    from ftn_platform.tracking import find_version

    def register(dial, recorded=True):
        folder = tmp_path / f"version {len(client.search_model_versions()) + 1}"
        dial.save(folder / "artifacts" / "dial")
        tags = find_version("models:/study/1").tags if recorded else {}
        version = client.create_model_version("study", storage.locate(folder).as_uri(), tags=dict(tags)).version
        return f"models:/study/{version}"

    return register


@pytest.fixture
def shard(tmp_path):
    return lambda folder: shard_once(str(folder), storage.locate(tmp_path / "cache"))


@pytest.fixture(scope="session")
def disturb():
    """Moves a dial's adapter as training would."""

    def disturb(model, size=0.05):
        with torch.no_grad():
            for parameter in model.adapter.parameters():
                parameter.add_(size * torch.randn_like(parameter))
        return model

    return disturb


@pytest.fixture(scope="session")
def mean_distance():
    """Between two sets of weights. Adam turns rounding into whole steps for the few whose gradient is near zero."""
    return lambda one, other: torch.cat([(one[name] - other[name]).flatten() for name in one]).abs().mean()


@pytest.fixture(scope="session")
def promotable(tiny):
    """As `tiny`, but trained until it is clearly better than doing nothing, which the gate requires."""
    return [*tiny, "base.steps=200"]


@pytest.fixture
def dial(disturb):
    model = disturb(ftn.attach(ftn.build_network("adafm-net", channels=8, blocks=1, skip=True), ftn.FTN()))
    model.task = Denoise()
    model.calibration = Calibration(levels=(20, 50, 80), alphas=(0, 0.6, 1))
    return model


WINDOWS = {"embed_dim": 12, "depths": [2], "num_heads": [2], "img_size": 16, "window_size": 4, "upscale": 2}
SPANDREL = {
    "Compact": {"num_feat": 8, "num_conv": 2, "upscale": 2},
    "DnCNN": {"in_nc": 3, "out_nc": 3, "nc": 8, "nb": 4},
    "DRUNet": {"in_nc": 4, "out_nc": 3, "nc": [4, 8, 8, 8], "nb": 2},
    "ESRGAN": {"num_filters": 4, "num_blocks": 1, "scale": 2},
    "HAT": {**WINDOWS, "squeeze_factor": 4, "upsampler": "pixelshuffle"},
    "MoSR": {"dim": 8, "n_block": 1, "upscale": 2},
    "NAFNet": {"width": 4, "enc_blk_nums": [1], "dec_blk_nums": [1]},
    "PLKSR": {"dim": 8, "n_blocks": 2, "upscaling_factor": 2, "kernel_size": 5},
    "RCAN": {"scale": 2, "n_resgroups": 1, "n_resblocks": 1, "n_feats": 8, "reduction": 4},
    "SAFMN": {"dim": 8, "n_blocks": 1, "upscaling_factor": 2},
    "SPAN": {"num_in_ch": 3, "num_out_ch": 3, "feature_channels": 4, "upscale": 2},
    "SwiftSRGAN": {"num_channels": 8, "num_blocks": 1, "upscale_factor": 2},
    "Swin2SR": {**WINDOWS, "upsampler": "pixelshuffledirect"},
    "SwinIR": {**WINDOWS, "upsampler": "pixelshuffledirect"},
}


@pytest.fixture(scope="session")
def checkpoint():
    """Writes a small checkpoint of one of spandrel's architectures, with random weights."""

    def checkpoint(name, **options):
        network = getattr(importlib.import_module(f"spandrel.architectures.{name}"), name)(**SPANDREL[name] | options)
        for key, weight in network.named_parameters():
            if name == "NAFNet" and key.endswith(("beta", "gamma")):  # At zero, they would switch every block off.
                torch.nn.init.constant_(weight, 0.5)
        torch.save(network.state_dict(), f"{name}.pth")
        return f"{name}.pth"

    return checkpoint


@dataclass
class Answer:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Runs `ftn` in this process."""

    def run(*arguments):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
        return Answer(status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def python():
    """Runs Python in a process of its own."""

    def run(*arguments, **environment):
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=500, env=os.environ | environment)
        return Answer(done.returncode, done.stdout, done.stderr)

    return run
