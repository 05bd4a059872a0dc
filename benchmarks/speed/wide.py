"""Every command, task and method, on a small input and on one ten times as large."""

import shutil
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.resources import files

import ftn_platform
from benchmarks.speed.commands import ftn
from benchmarks.speed.setting import Setting, new_network, steps_per_second
from ftn_platform.config import load_pipeline
from ftn_platform.images import Picture, decode
from ftn_platform.inference import Processor, to_best_device
from ftn_platform.methods import METHODS
from ftn_platform.recipe import resolve

TASKS = ("denoise", "dejpeg", "super-resolution", "style")


def commands(setting: Setting) -> None:
    """Start-up included. The sizes are 3 and 30 photos, or for an export a network of 4 and of 40 blocks."""
    columns = [dict(_commands(setting, size)) for size in (1, 10)]
    print("| Command | Small, s | Large, s |\n| --- | --- | --- |")
    for name in columns[0]:
        print(f"| {name} |", *(f"{column[name]:.1f} |" for column in columns), flush=True)


def _commands(setting: Setting, size: int) -> Iterator[tuple[str, float]]:
    folder = setting.scratch / f"wide-{size}"
    (photos := folder / "photos").mkdir(parents=True)
    for file in sorted(setting.validation.iterdir())[: 3 * size]:
        shutil.copy(file, photos)
    network = ftn_platform.build_network("adafm-net", channels=32, blocks=4 * size)
    ftn_platform.attach(network, ftn_platform.FullFTN()).save(folder / "deep")
    model, levels = "models:/quickstart/1", ("--levels", "20,50,80", "evaluation.alphas=2")
    brief = ("base.steps=10", "adaptation.steps=10", "training.validations=0", "data.test=null")
    lines = {
        "`shards`": ("shards", photos, folder / "shards"),
        "`train`, 20 steps and calibration": ("train", "quickstart", *brief, f"data.validation={photos}"),
        "`evaluate`, 4 levels × 11 α": ("evaluate", model, photos),
        "`evaluate`, 3 levels × 2 α": ("evaluate", model, photos, *levels),
        "The same with LPIPS": ("evaluate", model, photos, *levels, "evaluation.metrics=[lpips]"),
        "The same with NIQE": ("evaluate", model, photos, *levels, "evaluation.metrics=[niqe]"),
        "`apply --alpha`": ("apply", model, photos, "--alpha", 0.5, "-o", folder / "out"),
        "`apply --level auto`": ("apply", model, photos, "--level", "auto", "-o", folder / "auto"),
        "`apply --alpha-map`": ("apply", model, photos, "--alpha-map", min(photos.iterdir()), "-o", folder / "map"),
        "`export`, safetensors": ("export", folder / "deep", folder / "out.safetensors", "--alpha", 0.5),
        "`export`, ONNX": ("export", folder / "deep", folder / "out.onnx"),
        "`promote`": ("promote", model, "--force"),
        "`report`": ("report", "quickstart", "-o", folder / "report.html"),
    }
    for name, line in lines.items():
        yield name, ftn(*line, FTN_HOME=str(folder / "work"))[0]


def methods(setting: Setting) -> None:
    """In this process, with each task's small pipeline, on outputs of 160² and 512² pixels."""
    photo = decode((files("skimage") / "data" / "astronaut.png").read_bytes(), "astronaut.png").pixels
    print("| Task | Method | Phase-2 step, ms | One α, ms | An α-map, ms |\n| --- | --- | --- | --- | --- |")
    for task in TASKS:
        pipeline = resolve(load_pipeline(f"{task}-small", {"adaptation.steps": 20, "training.validations": 0}))
        for name in METHODS.entries:
            dial = ftn_platform.attach(new_network(pipeline), METHODS.resolve({"name": name}))
            step, cells = 1000 / steps_per_second(dial, pipeline), []
            for alpha in (0.5, Picture(photo)):
                process = Processor(to_best_device(dial), alpha)
                pictures = [Picture(photo[:side, :side]) for side in (n // dial.traits.scale for n in (160, 512))]
                cells.append(", ".join(f"{_milliseconds(partial(process, picture)):.0f}" for picture in pictures))
            print(f"| {task} | {name} | {step:.0f} | {' | '.join(cells)} |", flush=True)


def _milliseconds(call: Callable[[], object]) -> float:
    call()
    start = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - start)
