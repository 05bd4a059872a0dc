"""`ftn.adapt` inside a script that uses Accelerate itself."""

import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from torch import nn
from torch.testing import assert_close

import ftn_platform as ftn

QUICK = {"data.patch": 16, "data.batch": 4, "evaluation.levels": 3, "evaluation.alphas": 3, "training.validations": 1}


@pytest.fixture(autouse=True)
def no_accelerator():
    yield
    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.fixture
def adapt(photos):
    def adapt(prepare=lambda network: network):
        torch.manual_seed(0)
        network = prepare(nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, 3, 3, padding=1)))
        dial = ftn.attach(network, ftn.FTN())
        settings = QUICK | {"resources.gpus_per_worker": 0, "training.precision": "bf16"}
        ftn.adapt(dial, photos / "train", (20, 80), validation=photos / "test", steps=4, settings=settings)
        return dial.adapter.state_dict()

    return adapt


@pytest.mark.parametrize("precision", ["no", "bf16", "fp16"])
def test_an_accelerator_before_or_after_is_undisturbed_and_changes_nothing(adapt, precision):
    before = adapt()
    accelerator = Accelerator(cpu=True, mixed_precision=precision, gradient_accumulation_steps=4)
    state = dict(vars(accelerator.state))
    assert_close(adapt(), before, rtol=0, atol=0)
    assert vars(accelerator.state) == state
    assert (accelerator.mixed_precision, accelerator.gradient_accumulation_steps) == (precision, 4)


def test_a_network_that_the_script_prepared_is_adapted(adapt, mean_distance):
    assert mean_distance(adapt(Accelerator(cpu=True, mixed_precision="bf16").prepare), adapt()) < 1e-5


def test_the_script_s_autocast_does_not_reach_training(adapt):
    with Accelerator(cpu=True, mixed_precision="bf16").autocast():
        inside = adapt()
    assert_close(inside, adapt(), rtol=0, atol=0)


def test_one_process_of_a_launched_script_adapts_without_the_others(adapt, monkeypatch):
    alone = adapt()
    for name, value in {"WORLD_SIZE": "2", "RANK": "1", "LOCAL_RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    assert_close(adapt(), alone, rtol=0, atol=0)
