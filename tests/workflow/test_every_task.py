"""Every task with every method, and every file that ships."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ftn_platform as ftn
from ftn_platform.config import load_pipeline, load_sweep
from ftn_platform.methods import METHODS
from ftn_platform.networks import NETWORKS
from ftn_platform.recipe import resolve

CHECKOUT = Path(__file__).parents[2]
SHRINK = {
    "denoise": ["network.name=cfsnet-10"],
    "dejpeg": [],
    "super-resolution": [
        "network.name=esrgan",
        "task.discriminator_width=4",
        "task.vgg_stages=1",
        "evaluation.metrics=[]",
    ],
    "style": ["task.style_size=32"],
}
BRIEF = ["network.channels=4", "base.steps=4", "adaptation.steps=4", "training.validations=0"]


@pytest.fixture
def brief(request, tiny):
    def overrides(task):
        if task in ("style", "super-resolution"):
            request.getfixturevalue("vgg")
        return [f"{task}-small", *tiny, *SHRINK[task], *BRIEF, "evaluation.validation_crop=32", "data.test=null"]

    return overrides


@pytest.mark.parametrize("task", SHRINK)
@pytest.mark.parametrize("method", list(METHODS.entries))
def test_each_task_and_method_trains_saves_loads_and_applies(cli, brief, photos, task, method):
    schedule = "ends" if method in ("dni", "adafm") else "path"
    options = [f"method.name={method}", f"adaptation.schedule={schedule}", "--untracked", "--json"]
    (result,) = cli("train", *brief(task), *options).json["models"]
    model = ftn.load(result["uri"])
    assert (model.task.name, model.method.name) == (task, method)

    Image.linear_gradient("L").save("mask.png")
    middle = model.task.level_at(0.5)
    for strength in (("--level", middle), ("--alpha-map", "mask.png")):
        assert cli("apply", result["uri"], photos / "test" / "1.png", "-o", "out.png", "--force", *strength).status == 0
        assert np.asarray(Image.open("out.png")).shape == (49 * model.traits.scale, 63 * model.traits.scale, 3)
    curve = result["validation"]["levels"][-1]["curve"]
    assert curve[0]["score"] != curve[-1]["score"]


@pytest.mark.parametrize("task", ["dejpeg", "super-resolution", "style"])
def test_two_workers_train_each_task_as_one_does(python, cli, brief, task):
    options = [*brief(task), "resources.gpus_per_worker=0", "--untracked", "--json"]
    (shared,) = python("-m", "ftn_platform", "train", *options, "resources.workers=2").json["models"]
    (alone,) = cli("train", *options, "storage=alone").json["models"]
    assert shared["score"] == pytest.approx(alone["score"], rel=1e-2)


def test_specialists_stand_beside_the_dial_and_the_first_is_its_base(cli, tiny):
    answer = cli("train", "quickstart", *tiny, "specialists.steps=30", "--untracked", "--json")
    (model,) = answer.json["models"]
    assert [row["level"] for row in model["specialists"]["test"]] == [20, 50, 80]
    assert model["specialists"]["test"][0]["psnr"] == pytest.approx(model["test"]["levels"][0]["psnr"])
    assert [line.partition(":")[0] for line in answer.err.splitlines() if " steps on " in line] == [
        *("base", "ftn-full", "specialist 50", "specialist 80")
    ]
    assert "| specialists |" in Path(answer.json["comparison"], "tables.md").read_text()


@pytest.mark.parametrize("path", sorted(CHECKOUT.glob("*s/*.yaml")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_shipped_file_is_valid(vgg, checkpoint, photos, path):
    sweep = path.parent.name == "sweeps"
    own = {}
    if path.stem == "pretrained":
        own = {"network.checkpoint": checkpoint("DnCNN"), "data.train": str(photos)}
        with pytest.raises(ftn.UserError, match=r"Set task\.levels"):
            resolve(load_pipeline("pretrained", own))
        own["task.levels"] = [25, 50]
    for pipeline in load_sweep(path.stem, {}).variants.values() if sweep else [load_pipeline(path.stem, own)]:
        # These two need the `iqa` extra and its weights.
        metrics = tuple(set(pipeline.evaluation.metrics) - {"niqe", "pi"})
        resolve(pipeline.model_copy(update={"evaluation": pipeline.evaluation.model_copy(update={"metrics": metrics})}))
        network = NETWORKS.resolve(pipeline.network.model_dump() | ({} if own else {"blocks": 1})).build()
        assert list(ftn.attach(network, METHODS.resolve(pipeline.method)).adapter.parameters())
