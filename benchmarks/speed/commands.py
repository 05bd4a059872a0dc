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
    """Jobs run one after another, as trials of a sweep and with neither Ray nor MLflow."""

    def run(variants: int, steps: int, cores: int) -> tuple[float, float]:
        """The seconds outside the adaptations, and inside one. With no variants it is a bare `ftn train`."""
        sweep, home = setting.scratch / "few.yaml", setting.scratch / f"overhead-{variants}-{steps}-{cores}"
        sweep.write_text(json.dumps({"pipeline": "quickstart", "search": {"method.depth": [*range(2, 2 + variants)]}}))
        command = ["sweep", sweep] if variants else ["train", "quickstart", "--untracked"]
        command += ["base.steps=10", f"adaptation.steps={steps}", "training.validations=0", "data.test=null", "--json"]
        command.append(f"resources.cpus_per_worker={cores}")
        seconds, reply = ftn(*command, FTN_HOME=str(home), OMP_NUM_THREADS=str(cores))
        jobs = [model["seconds"] for model in json.loads(reply)["models"]]
        return seconds - sum(jobs), jobs[0]

    cores = os.cpu_count()
    bare, two, six = (run(variants, 10, cores)[0] for variants in (0, 1, 5))
    print(
        f"Ray and MLflow per trial, their start included: {(two - bare) / 2:.1f} s of 2, {(six - bare) / 6:.1f} s of 6"
    )
    print(f"  Each further trial: {(six - two) / 4:.1f} s", flush=True)
    for used in (cores, cores - 1):
        ours, theirs = (run(variants, 3000, used)[1] for variants in (1, 0))
        show(f"A job of 3000 steps on {used} of {cores} cores under them, beside a bare one", ours, theirs, "s")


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
