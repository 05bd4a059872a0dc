"""Whole commands: how soon they answer, what Ray and MLflow add, and what early stopping saves."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from statistics import median

import psutil

from benchmarks.speed.setting import Setting, show

TINY = ("network.channels=8", "network.blocks=1", "base.steps=50", "adaptation.steps=20")
SEARCH = {"method.groups": [1, 4, 16], "method.depth": [2, 3], "method.name": ["ftn", "ftn-full"]}


def ftn(*arguments: object, status: int = 0, **environment: str) -> tuple[float, str]:
    start = time.perf_counter()
    command = [sys.executable, "-m", "ftn_platform", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == status, done.stderr
    return time.perf_counter() - start, done.stdout


def start(setting: Setting) -> None:
    cases = (["--help"], *(["sweep", "quickstart", key] for key in ("base.stpes=1", "method.grups=4", "data.train=no")))
    for arguments in cases:
        seconds = median(ftn(*arguments, status=0 if len(arguments) == 1 else 2)[0] for _ in range(3))
        print(f"ftn {' '.join(arguments)}: {seconds:.2f} s", flush=True)


def overhead(setting: Setting) -> None:
    """Five variants with almost no training, beside one under `ftn train`. Each run has a new workspace."""

    def seconds(*command: object) -> float:
        with tempfile.TemporaryDirectory(dir=setting.scratch) as home:
            return ftn(*command, FTN_HOME=home)[0]

    rounds = [[seconds(command, "quickstart", *TINY) for command in ("sweep", "train")] for _ in range(3)]
    sweep, train = map(median, zip(*rounds, strict=True))
    print(
        f"A sweep of five variants: {sweep:.1f} s. One under ftn train: {train:.1f} s. {sweep / train:.2f}×", flush=True
    )


def scaling(setting: Setting) -> None:
    """What a job costs the driver, in sweeps of 20 and of 200 variants."""
    for variants in (20, 200):
        file = setting.scratch / f"scaling-{variants}.yaml"
        rates = {"adaptation.learning_rate": {"loguniform": [1e-5, 1e-2]}}
        file.write_text(json.dumps({"pipeline": "quickstart", "search": rates, "samples": variants}))
        options = [*TINY, "adaptation.steps=2", "training.validations=0", "data.test=null", "evaluation.alphas=3"]
        start, peak, cpu = time.perf_counter(), 0, 0.0
        driver = psutil.Popen(
            [sys.executable, "-m", "ftn_platform", "sweep", file, *options],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"FTN_HOME": str(file.with_suffix(""))},
        )
        while driver.poll() is None:
            peak, cpu = max(peak, driver.memory_info().rss), sum(driver.cpu_times()[:2])
            time.sleep(0.2)
        assert driver.returncode == 0
        each = f"{(time.perf_counter() - start) / variants:.2f} s, and {cpu / variants:.2f} s of the driver's CPU"
        print(f"{variants} variants: the driver peaks at {peak / 1e9:.2f} GB. For each: {each}", flush=True)


def search(setting: Setting) -> None:
    """Twelve variants on a base that is already trained."""
    sweep = setting.scratch / "search.yaml"
    sweep.write_text(json.dumps({"pipeline": "quickstart", "search": SEARCH}))
    options = [f"data.train={setting.train}", f"data.validation={setting.validation}", "data.test=null", "--json"]
    options += ["data.shuffle_colours=false", "evaluation.validation_images=8", "evaluation.validation_crop=192"]
    results = []
    for early in ("true", "false"):
        home = setting.scratch / f"early-{early}"
        if results:
            (setting.scratch / "base").rename(home)
        else:
            ftn("train", "quickstart", *options, "adaptation.steps=1", "--untracked", FTN_HOME=str(home))
            shutil.copytree(home, setting.scratch / "base")
        own = ["adaptation.steps=3000", "training.validations=10", f"training.early_stopping={early}"]
        seconds, reply = ftn("sweep", sweep, *options, *own, FTN_HOME=str(home))
        results.append((seconds, json.loads(reply)["models"][0]))
    (ours, winner), (theirs, best) = results
    show("A search with early stopping beside the full grid", ours, theirs, "s")
    print(f"  Winners: {winner['variant']}, {winner['score']:.3f} dB, and {best['variant']}, {best['score']:.3f} dB")
