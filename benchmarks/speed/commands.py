"""Whole commands: how soon they answer, what Ray and MLflow add, and what early stopping saves."""

import json
import os
import shutil
import subprocess
import sys
import time
from statistics import median

from benchmarks.speed.setting import Setting, show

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
    """The same base and adaptation as two trials of a sweep, and with neither Ray nor MLflow."""
    sweep = setting.scratch / "one.yaml"
    sweep.write_text(json.dumps({"pipeline": "quickstart", "variants": {"one": {}}}))
    options = ["base.steps=10", "adaptation.steps=3000", "training.validations=0", "data.test=null", "--json"]
    ours, bare = [], []
    for turn in range(2):
        for runs, command in ((ours, ["sweep", sweep]), (bare, ["train", "quickstart", "--untracked"])):
            seconds, reply = ftn(*command, *options, FTN_HOME=str(setting.scratch / f"{command[0]}-{turn}"))
            runs.append((seconds, json.loads(reply)["models"][0]["seconds"]))
    (whole, job), (bare_whole, bare_job) = (map(min, zip(*runs, strict=True)) for runs in (ours, bare))
    print(f"Ray and MLflow, their start included: {((whole - job) - (bare_whole - bare_job)) / 2:.1f} s per trial")
    show("A job of 3000 steps under them, beside a bare one", job, bare_job, "s")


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
