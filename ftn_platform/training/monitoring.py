"""Speed, shares of time, peak memory and the profiler trace of a training run."""

import itertools
import os
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, Self, get_args

import psutil
import torch

from ftn_platform.allocator import release_freed_memory

Section = Literal["data", "step", "validation", "checkpoint", "other"]

_WARMUP_STEPS, _PROFILED_STEPS = 10, 5


class _HostEvent:
    """`torch.cuda.Event` for a CPU, where work is done by the time that its call returns."""

    def __init__(self) -> None:
        self._seconds = time.perf_counter()

    def synchronize(self) -> None:
        pass

    def elapsed_time(self, end: Self) -> float:
        return 1000 * (end._seconds - self._seconds)


class Monitor:
    """Measures the steps between one `read` and the next, which is the only call that waits for the device.

    The host runs ahead of a GPU, so its clock would charge the steps to whichever section next waits for them.
    Sections are therefore timed by events in the GPU's stream, which also count the time that it idles in each.
    """

    def __init__(self, device: torch.device, batch: int, step: int) -> None:
        self._device, self._batch, self._step = device, batch, step
        self._process, self._resident = psutil.Process(), 0
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)
        else:
            release_freed_memory()  # An earlier job's would count as this one's.
        self._starts: list[tuple[Section, Any]] = []
        self._start("other")

    @contextmanager
    def section(self, name: Section) -> Iterator[None]:
        """Charges the time inside to `name`, and labels it in a profiler trace."""
        self._start(name)
        with torch.profiler.record_function(name):
            yield
        self._start("other")

    def sample_memory(self) -> None:
        """Notes the resident memory on a CPU. The kernel's own peak is over the whole life of the process."""
        if self._device.type != "cuda":
            self._resident = max(self._resident, self._process.memory_info().rss)

    def read(self, step: int) -> dict[str, float]:
        """The metrics of the steps up to `step`. Peak memory is over the whole run so far."""
        self.sample_memory()
        self._start("other")
        self._starts[-1][1].synchronize()
        seconds = dict.fromkeys(get_args(Section), 0.0)
        for (name, start), (_, end) in itertools.pairwise(self._starts):
            seconds[name] += start.elapsed_time(end) / 1000
        total = sum(seconds.values())
        rate = (step - self._step) / total
        self._starts, self._step = self._starts[-1:], step
        peak = torch.cuda.max_memory_allocated(self._device) if self._device.type == "cuda" else self._resident
        return {
            "speed/steps_per_second": rate,
            "speed/patches_per_second": rate * self._batch,
            **{f"time_share/{name}": spent / total for name, spent in seconds.items()},
            "memory/peak_gb": peak / 1e9,
        }

    def _start(self, name: Section) -> None:
        if self._device.type == "cuda":
            event = torch.cuda.current_stream(self._device).record_event(torch.cuda.Event(enable_timing=True))
        else:
            event = _HostEvent()
        self._starts.append((name, event))


@contextmanager
def profiling(device: torch.device, steps: int, traced: Callable[[bytes], None]) -> Iterator[Callable[[], None]]:
    """Profiles a few of the next `steps` steps, after compilation and warm-up. Call what it yields after each step.

    `traced` gets the gzipped Chrome trace. With no steps, nothing is profiled.
    """
    if not steps:
        yield lambda: None
        return
    active = min(_PROFILED_STEPS, steps)
    before = min(_WARMUP_STEPS, steps - active)
    left = before + active

    def export(profiler: torch.profiler.profile) -> None:
        if not left:  # The profiler also calls this when an error cuts it short.
            with TemporaryDirectory() as folder:
                profiler.export_chrome_trace(str(path := Path(folder, "trace.json.gz")))
                traced(path.read_bytes())

    def advance() -> None:
        nonlocal left
        if left:
            left -= 1
            profiler.step()

    if device.type != "cuda":
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Otherwise the profiler prints an error about the missing GPU.
    kinds = torch.profiler.ProfilerActivity
    with warnings.catch_warnings(action="ignore"):  # A run of a few steps has none to spare for warm-up.
        schedule = torch.profiler.schedule(wait=max(before - 1, 0), warmup=min(before, 1), active=active, repeat=1)
    with torch.profiler.profile(
        activities=[kinds.CPU, kinds.CUDA] if device.type == "cuda" else [kinds.CPU],
        schedule=schedule,
        on_trace_ready=export,
        record_shapes=True,
    ) as profiler:
        yield advance
