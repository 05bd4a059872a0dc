"""`--level auto` on real camera noise, beside doing nothing and BM3D.

    python benchmarks/camera.py FOLDER [MODEL…] [--bm3d]

FOLDER has validation/ and test/, each with noisy/ and clean/. BM3D (`pip install bm3d`, for non-commercial use) gets
the one σ that is best on the validation images.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np

import ftn_platform as ftn
from ftn_platform.images import Picture, decode
from ftn_platform.inference import Processor

SIGMAS = (10, 14, 18)


def scores(folder: Path, denoise) -> np.ndarray:
    """The PSNR of each image."""
    pairs = zip(*(sorted((folder / side).iterdir()) for side in ("noisy", "clean")), strict=True)
    pixels = ([decode(file.read_bytes(), file.name).pixels for file in pair] for pair in pairs)
    return np.array([10 * np.log10(255**2 / np.mean((denoise(x) - y.astype(float)) ** 2)) for x, y in pixels])


def auto(model: ftn.Dial, pixels: np.ndarray) -> np.ndarray:
    level = model.level_table.clamp(model.estimate_level(Picture(pixels)))
    return Processor(model, model.alpha_for(level))(Picture(pixels)).pixels


def bm3d(sigma: float, pixels: np.ndarray) -> np.ndarray:
    from bm3d import bm3d_rgb

    return np.rint(255 * bm3d_rgb(pixels / 255, sigma / 255).clip(0, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--bm3d", action="store_true")
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    methods = {"do nothing": lambda x: x} | {name: partial(auto, ftn.load(name)) for name in arguments.models}
    if arguments.bm3d:
        tried = {each: scores(arguments.folder / "validation", partial(bm3d, each)).mean() for each in SIGMAS}
        print("BM3D on the validation images:", {sigma: round(float(score), 2) for sigma, score in tried.items()})
        best = max(tried, key=tried.get)
        methods[f"BM3D, σ = {best}"] = partial(bm3d, best)
    inputs = scores(arguments.folder / arguments.split, lambda x: x)
    for name, denoise in methods.items():
        gains = (own := scores(arguments.folder / arguments.split, denoise)) - inputs
        worst = f"the least {gains.min():+.2f}, and {(gains < 0).sum()} of {len(gains)} worse"
        print(f"{name}: {own.mean():.2f} dB, a gain of {gains.mean():.2f}, {worst}", flush=True)


if __name__ == "__main__":
    main()
