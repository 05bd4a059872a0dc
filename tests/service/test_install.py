"""The package, installed away from the checkout, runs a sweep from the files that it ships."""

import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.service

CHECKOUT = Path(__file__).parents[2]


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wheel():
    run(sys.executable, "-m", "build", "--outdir", "dist", CHECKOUT)  # The wheel is built from the sdist.
    return next(Path("dist").glob("*.whl"))


@pytest.mark.parametrize("source", [wheel, lambda: f"git+{CHECKOUT.as_uri()}"], ids=["wheel", "git"])
def test_an_installed_copy_runs_the_quickstart(source, tiny):
    venv.create("env", with_pip=True)
    run("env/bin/pip", "install", "--no-deps", source())
    # The dependencies come from this environment. Its own link to the checkout is not followed.
    (site,) = Path("env").glob("lib/python*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert "/env/lib/" in run("env/bin/python", "-c", "import ftn_platform; print(ftn_platform.__file__)")
    models = json.loads(run("env/bin/ftn", "sweep", "quickstart", *tiny, "--json"))["models"]
    assert sorted(model["variant"] for model in models) == ["ftn", "ftn-deeper", "ftn-full", "ftn-g4", "ftn-spatial"]
