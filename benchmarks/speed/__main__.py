"""Every speed ratio, each from two sides that ran one after the other. Run it on a quiet machine."""

import argparse
import importlib
import os
import tempfile
from pathlib import Path

from ftn_platform.allocator import keep_freed_memory

PARTS = {
    "steps": "training",
    "recipe": "training",
    "phases": "training",
    "loader": "loading",
    "apply": "applying",
    "start": "commands",
    "overhead": "commands",
    "scaling": "commands",
    "search": "commands",
    "commands": "wide",
    "methods": "wide",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("train", type=Path, help="a folder of photos")
    parser.add_argument("validation", type=Path, help="another")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FTN_HOME"] = f"{folder}/work"
        from benchmarks.speed.setting import Setting

        setting = Setting(options.train.absolute(), options.validation.absolute(), Path(folder))
        for part in options.only:
            getattr(importlib.import_module(f"benchmarks.speed.{PARTS[part]}"), part)(setting)


if __name__ == "__main__":
    main()
