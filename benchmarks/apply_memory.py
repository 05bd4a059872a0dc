"""Peak memory of `ftn apply` on one large photo, with the full AdaFM-Net and random weights."""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from importlib.resources import files
from pathlib import Path

import numpy as np

import ftn_platform as ftn
from ftn_platform.images import Picture, decode, encode


def prepare(folder: Path, megapixels: float) -> None:
    ftn.attach(ftn.build_network("adafm-net"), ftn.FTN()).save(folder / "model")
    height = round((megapixels * 10**6 / 1.5) ** 0.5)
    pixels = decode((files("skimage") / "data" / "coffee.png").read_bytes(), "coffee.png").pixels
    pixels = np.pad(pixels, [(0, height), (0, height * 3 // 2), (0, 0)], "symmetric")[:height, : height * 3 // 2]
    (folder / "photo.jpg").write_bytes(encode(Picture(pixels), ".jpg"))
    ramp = np.tile(np.arange(256, dtype=np.uint8)[:, None], (171, 1, 1))
    (folder / "map.png").write_bytes(encode(Picture(ramp), ".png"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megapixels", type=float, default=24)
    parser.add_argument("--alpha-map", action="store_true", help="use a ramp instead of one α")
    options = parser.parse_args()
    strength = ["--alpha-map", "map.png"] if options.alpha_map else ["--alpha", "0.5"]
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder), options.megapixels)
        command = [sys.executable, "-m", "ftn_platform", "apply", "model", "photo.jpg", "-o", "out.png", *strength]
        start = time.monotonic()
        subprocess.run(command, cwd=folder, check=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{options.megapixels:g} megapixels: peak {peak / 10**9:.2f} GB in {time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    main()
