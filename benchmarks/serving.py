"""Latency, throughput and memory of `ftn serve`, beside the bare model's, with the quickstart's network."""

import argparse
import json
import os
import random
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files

import numpy as np
import PIL.Image
import psutil
import requests
from playwright.sync_api import sync_playwright

import ftn_platform as ftn
from ftn_platform.allocator import keep_freed_memory
from ftn_platform.images import Picture, decode, encode
from ftn_platform.serving.model import Model

CLIENTS = 8
PARTS = ("api", "page", "memory")

# The milliseconds until the first part of the result is drawn, and until all that is in view.
SLIDE = """async (alpha) => {
    const [slider, progress] = ["alpha", "progress"].map((id) => document.getElementById(id));
    const start = performance.now();
    const drawn = async (isReady) => {
        do await new Promise(requestAnimationFrame); while (!isReady());
        await new Promise(setTimeout);
        return performance.now() - start;
    };
    slider.value = alpha;
    slider.dispatchEvent(new Event("input"));
    return [await drawn(() => progress.value > 0), await drawn(() => progress.value === 1)];
}"""


def photo(side: int) -> Picture:
    whole = decode((files("skimage") / "data" / "astronaut.png").read_bytes(), "astronaut.png")
    return Picture(whole.pixels[:side, :side].copy())


def measure(name: str, call: Callable[[], object], seconds: float, clients: int = 1) -> None:
    def client(_: int) -> list[float]:
        times = []
        while len(times) < 2 or time.perf_counter() < start + seconds:
            before = time.perf_counter()
            call()
            times.append(1000 * (time.perf_counter() - before))
        return times

    call()
    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        times = [one for own in pool.map(client, range(clients)) for one in own]
    rate, slow = len(times) / (time.perf_counter() - start), statistics.quantiles(times, n=20, method="inclusive")[-1]
    print(f"| {name} | {statistics.median(times):.0f} | {slow:.0f} | {rate:.1f} |", flush=True)


def speed(model: Model, url: str, side: int, seconds: float) -> None:
    picture = photo(side)
    content = encode(picture, ".png")
    measure(f"{side}², bare model", lambda: model.apply(picture, 0.5), seconds)
    measure(f"{side}², with PNG in and out", lambda: encode(model.apply(decode(content, ""), 0.5), ".png"), seconds)
    measure(f"{side}², served, one α", lambda: ask(url, content, 0.5), seconds)
    measure(f"{side}², served, random α", lambda: ask(url, content, random.random()), seconds)
    measure(f"{side}², {CLIENTS} clients, random α", lambda: ask(url, content, random.random()), seconds, CLIENTS)


def slider(server: psutil.Process, url: str, folder: str) -> None:
    """From a move of the slider to the picture, with a noisy JPEG of 12 megapixels, in Chromium at 1280×800."""
    clean = np.asarray(PIL.Image.fromarray(photo(512).pixels).resize((4000, 3000)), np.float32)
    noisy = clean + 30 * np.random.default_rng(0).standard_normal(clean.shape, np.float32)
    PIL.Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(file := f"{folder}/photo.jpg", quality=95)

    def move() -> list[float]:
        before = sum(server.cpu_times()[:2])
        return [*page.evaluate(SLIDE, random.random()), 1000 * (sum(server.cpu_times()[:2]) - before)]

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.goto(url)
        page.set_input_files("#file", file)
        page.get_by_text("Made by version").wait_for(timeout=600_000)
        print(
            "\n| View | First part, ms | Whole view, ms | Server's CPU time, ms | Load average |\n" + "| --- " * 5 + "|"
        )
        for button, moves in (("Wipe", 9), ("Flip", 9), ("Fit", 1)):
            page.get_by_role("button", name=button).click()
            first, whole, cpu = np.median([move() for _ in range(moves)], axis=0)
            print(f"| {button} | {first:.0f} | {whole:.0f} | {cpu:.0f} | {os.getloadavg()[0]:.1f} |", flush=True)
        browser.close()


def memory(server: psutil.Process, url: str, count: int) -> None:
    content, step = encode(photo(32), ".png"), count // 4
    print("\n| Requests with random α | Resident memory, MB |\n| --- | --- |")
    with ThreadPoolExecutor(CLIENTS) as pool:
        for stage in range(5):
            list(pool.map(lambda _: ask(url, content, random.random()), range(step if stage else 50)))
            print(f"| {stage * step} | {server.memory_info().rss / 1e6:.0f} |", flush=True)


def ask(url: str, content: bytes, alpha: float) -> None:
    requests.post(f"{url}/v1/apply?alpha={alpha}", content, timeout=600).raise_for_status()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="for each row of timings")
    parser.add_argument("--requests", type=int, default=2000, help="for the memory")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    os.environ.pop("FTN_SERVE_TOKEN", None)
    keep_freed_memory()
    random.seed(0)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        ftn.attach(ftn.build_network("adafm-net", channels=32, blocks=4, skip=True), ftn.FTN()).save(folder)
        command = [sys.executable, "-m", "ftn_platform", "serve", folder, "--port", str(port), "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
            try:
                url = json.loads(server.stdout.readline())["url"]
                if "api" in options.only:
                    print("| Case | Median, ms | 95th percentile, ms | Images per second |\n| --- | --- | --- | --- |")
                    for side in (128, 512):
                        speed(Model.load(folder), url, side, options.seconds)
                if "page" in options.only:
                    slider(psutil.Process(server.pid), url, folder)
                if "memory" in options.only:
                    memory(psutil.Process(server.pid), url, options.requests)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
