import os
import queue
import signal
import threading
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from torch import nn
from torch.testing import assert_close

from ftn_platform import storage
from ftn_platform.tasks import Denoise
from ftn_platform.training import Checkpoints, Progress, Workers, request_checkpoint, train


@pytest.fixture
def run(pipeline, photos, shard):
    """Trains a network that has running statistics and draws random numbers, calling `at[step]` on the way."""

    def run(*overrides, checkpoints=None, at=None):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.Dropout(), nn.Conv2d(4, 3, 1))

        def report(event):
            if isinstance(event, Progress) and event.step in (at or {}):
                at[event.step]()

        images, recipe = shard(photos / "train"), pipeline(*overrides)
        train(model, Denoise(), images, recipe, Workers(0), report=report, checkpoints=checkpoints)
        return model.state_dict()

    return run


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 7))
def test_no_flipped_bit_gets_into_training(tmp_path_factory, place, bit):
    checkpoints = Checkpoints(storage.locate(tmp_path_factory.mktemp("checkpoints")))
    states = {step: {"weights/w": torch.full((40,), float(step))} for step in (1, 2)}
    checkpoints.save(1, states[1])
    content = bytearray((newest := checkpoints.save(2, states[2])).read_bytes())
    content[int(place * len(content))] ^= 1 << bit
    newest.write_bytes(content)
    step, state = checkpoints.latest()
    assert_close(state["weights/w"], states[step]["weights/w"], rtol=0, atol=0)


def test_what_a_killed_writer_left_is_pruned():
    Path("checkpoints").mkdir()
    Path("checkpoints/.0123.partial").touch()
    saved = Checkpoints(storage.locate("checkpoints")).save(1, {})
    assert [path.name for path in Path("checkpoints").iterdir()] == [saved.name]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stores_its_step_with_the_random_state_and_statistics(run, number):
    checkpoints, before = Checkpoints(storage.locate("checkpoints")), signal.getsignal(number)
    with pytest.raises(KeyboardInterrupt):
        run(checkpoints=checkpoints, at={7: lambda: os.kill(os.getpid(), number)})
    assert (checkpoints.latest()[0], signal.getsignal(number)) == (7, before)
    assert_close(run(checkpoints=checkpoints), run(), rtol=0, atol=0)


def test_a_requested_checkpoint_is_written_and_training_goes_on(run):
    run(checkpoints=Checkpoints(storage.locate("checkpoints")), at={7: request_checkpoint})
    assert sorted(int(path.stem[5:]) for path in Path("checkpoints").iterdir()) == [7, 30]


def test_training_goes_on_while_a_write_is_stalled(run, monkeypatch):
    monkeypatch.setattr("ftn_platform.training.checkpoints._STALL_SECONDS", 0)
    back, steps = threading.Event(), []

    class Stalling(Checkpoints):
        def save(self, step, state):
            assert back.wait(100)
            steps.append(step)
            return super().save(step, state)

    run("training.checkpoint_seconds=0", checkpoints=Stalling(storage.locate("checkpoints")), at={30: back.set})
    assert steps == [1, 30]


def test_a_checkpoint_without_a_checksum_is_damaged():
    checkpoints = Checkpoints(storage.locate("checkpoints"))
    checkpoints.save(1, {})
    newest = str(checkpoints.save(2, {}))
    save_file({name: value.clone() for name, value in load_file(newest).items() if name != "checksum"}, newest)
    assert checkpoints.latest()[0] == 1


@pytest.fixture
def failing():
    """Checkpoints whose write fails once `fail` is called. That returns when the writing thread has ended."""
    release, threads = threading.Event(), queue.SimpleQueue()

    class Failing(Checkpoints):
        def save(self, step, state):
            threads.put(threading.current_thread())
            assert release.wait(100)
            raise OSError("no access")

    def fail():
        release.set()
        threads.get(timeout=100).join()

    return Failing(storage.locate("checkpoints")), fail


def test_a_failed_write_ends_training_in_the_step_that_it_falls_in(run, failing):
    checkpoints, fail = failing
    with pytest.raises(OSError, match="no access"):
        run(checkpoints=checkpoints, at={3: request_checkpoint, 5: fail, 6: lambda: pytest.fail("It went on.")})


def test_a_failed_write_is_reported_even_if_training_ends_for_another_reason(run, failing, monkeypatch):
    (checkpoints, fail), messages = failing, []
    monkeypatch.setattr("ftn_platform.training.checkpoints.log.error", lambda text, why: messages.append(text % why))
    with pytest.raises(ZeroDivisionError):
        run(checkpoints=checkpoints, at={3: request_checkpoint, 5: lambda: fail() or 1 / 0})
    assert messages == ["The last checkpoint was not written: no access"]
