"""BasicSR, in an environment of its own. It uses this one's torch, so that both sides have the same kernels."""

import json
import subprocess
import sysconfig
import venv
from pathlib import Path

HERE = Path(__file__).parent
ENVIRONMENT = HERE.parents[1] / "build" / "basicsr"


def basicsr(**job: object) -> dict[str, float]:
    python = ENVIRONMENT / "bin" / "python"
    if not (ENVIRONMENT / "ready").exists():
        venv.create(ENVIRONMENT, clear=True, with_pip=True)
        (site,) = ENVIRONMENT.glob("lib/python*/site-packages")
        (site / "borrowed.pth").write_text(f"{sysconfig.get_path('purelib')}\n{HERE.parents[1]}\n")
        install = [python, "-m", "pip", "install", "--quiet"]
        subprocess.run([*install, "--upgrade", "setuptools"], check=True)
        subprocess.run([*install, "cython", "lmdb", "opencv-python-headless", "wheel"], check=True)
        subprocess.run([*install, "--no-deps", "--no-build-isolation", "basicsr==1.4.2"], check=True)
        (ENVIRONMENT / "ready").touch()
    command = [python, "-m", "benchmarks.speed.peer_side", json.dumps(job, default=str)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])
