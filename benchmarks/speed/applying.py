"""What `ftn apply` does with a decoded picture, beside the folded network in plain eager PyTorch."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch

import ftn_platform as ftn
from benchmarks.speed.setting import Setting, show
from ftn_platform.allocator import keep_freed_memory
from ftn_platform.images import Picture, decode, to_pixels, to_tensor
from ftn_platform.inference import Processor, to_best_device


def apply(setting: Setting) -> None:
    file = setting.large / "0000.png"
    for size, repeats in (((321, 481), 5), ((720, 1280), 2), ((1356, 2040), 1)):
        sides = []
        for ours in (True, False):  # Each in a new process, as the allocator's setting is one of our gains.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                sides.append(process.submit(_time, ours, file, size, repeats).result())
        (ours, output), (theirs, expected) = sides
        assert np.abs(output.astype(int) - expected).max() <= 1
        show(f"Applying to {size[1]}×{size[0]}", ours, theirs, "s per megapixel", theirs / ours)


@torch.inference_mode()
def _time(ours: bool, file: Path, size: tuple[int, int], repeats: int) -> tuple[float, np.ndarray]:
    torch.manual_seed(0)
    dial = ftn.attach(ftn.build_network("adafm-net", skip=True), ftn.FTN())
    if ours:
        keep_freed_memory()
    plain, process = dial.fold(0.5), Processor(to_best_device(dial), 0.5)

    def run(pixels: np.ndarray) -> np.ndarray:
        return process(Picture(pixels)).pixels if ours else to_pixels(plain(to_tensor(pixels).contiguous()))

    pixels, times = decode(file.read_bytes(), file.name).pixels[: size[0], : size[1]], []
    run(pixels[:64, :64])
    for _ in range(repeats):
        start = time.perf_counter()
        output = run(pixels)
        times.append(time.perf_counter() - start)
    return min(times) * 1e6 / (size[0] * size[1]), output
