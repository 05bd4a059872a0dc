"""Stored work is reused only if it is whole, and was made from the same inputs."""

import json
import shutil
from pathlib import Path

import pytest
from torch.testing import assert_close

import ftn_platform as ftn
from ftn_platform.training import Progress
from ftn_platform.workflow.job import Started

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin" / "ftn_example_plugin.py"


def zero_the_end(path):
    path.write_bytes(path.read_bytes()[:-4096].ljust(path.stat().st_size, b"\0"))


def truncate(path):
    path.write_bytes(path.read_bytes()[:-20])


def change_a_score(path):
    content = json.loads(path.read_text())
    content["validation"]["score"] += 1
    path.write_text(json.dumps(content))


def change_the_calibration(path):
    content = json.loads(path.read_text())
    content["calibration"]["alphas"][1] = 0.123
    path.write_text(json.dumps(content))


def zero_a_base_of_the_first_release(path):
    content = json.loads(path.with_name("result.json").read_text())
    del content["checksums"]
    path.with_name("result.json").write_text(json.dumps(content))
    zero_the_end(path)


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("network.safetensors", zero_the_end),
        ("network.safetensors", zero_a_base_of_the_first_release),
        ("samples.safetensors", zero_the_end),
        ("model/weights-*", truncate),
        ("model/model.json", truncate),
        ("model/model.json", change_the_calibration),
        ("model", shutil.rmtree),
        ("result.json", truncate),
        ("result.json", change_a_score),
    ],
)
def test_a_damaged_file_is_rebuilt_from_the_checkpoint(pipeline, sweep, workspace, pattern, damage):
    variants, events = {"one": pipeline("base.steps=3", "adaptation.steps=3")}, []
    (before,) = sweep(variants).models
    weights = {path: path.read_bytes() for path in workspace.glob("results/**/*.safetensors")}
    calibration = ftn.load(before["uri"]).calibration
    damage(next(workspace.glob(f"results/*/{pattern}")))

    (after,) = sweep(variants, watch=lambda job, event: events.append(type(event))).models
    assert (events.count(Started), events.count(Progress)) == (1, 0)
    assert (after["score"], ftn.load(after["uri"]).calibration) == (before["score"], calibration)
    assert {path: path.read_bytes() for path in weights} == weights


def test_a_result_from_a_later_release_is_not_taken_for_damage(pipeline, sweep, workspace):
    variants = {"one": pipeline("base.steps=3", "adaptation.steps=3")}
    sweep(variants)
    path = next(workspace.glob("results/*/result.json"))
    path.write_text('{"format": 99}')
    with pytest.raises(ftn.UserError, match="Upgrade"):
        sweep(variants)
    assert path.read_text() == '{"format": 99}'


def test_a_style_that_is_edited_during_a_run_does_not_reach_it(pipeline, sweep, photos, vgg):
    def run(storage, watch):
        shutil.copy(photos / "train" / "0.png", "style.png")
        style = ("task.name=style", "task.styles=[style.png,sample:gravel.png]", "task.style_size=16")
        short = ("task.vgg_stages=2", "base.steps=2", "adaptation.steps=2", "training.validations=0", "data.test=null")
        return ftn.load(sweep({"one": pipeline(*style, *short, f"storage={storage}")}, watch=watch).models[0]["uri"])

    edited = run("edited", lambda job, event: shutil.copy(photos / "test" / "0.png", "style.png"))
    assert_close(edited.state_dict(), run("calm", lambda job, event: None).state_dict(), rtol=0, atol=0)
    assert Path(edited.task.styles[0]) == Path("style.png").resolve()


def test_an_edited_plug_in_is_trained_again(python, tiny, monkeypatch):
    Path("site/plugin-1.dist-info").mkdir(parents=True)
    Path("site/plugin-1.dist-info/METADATA").write_text("Name: plugin\nVersion: 1\n")
    Path("site/plugin-1.dist-info/entry_points.txt").write_text("[ftn_platform.tasks]\nimpulse = plugin:Impulse\n")
    script = """
import sys
sys.path.insert(0, "site")
from ftn_platform.config import Sweep, load_pipeline, parse_overrides
from ftn_platform.workflow.plan import Plan
print(Plan(Sweep("study", {"one": load_pipeline("quickstart", parse_overrides(sys.argv[1:]))})).bases[0].key)
"""

    def key(source):
        Path("site/plugin.py").write_text(source)
        answer = python("-c", script, *tiny, "task.name=impulse")
        assert answer.status == 0, answer.err
        return answer.out

    assert key(EXAMPLE.read_text()) != key(EXAMPLE.read_text().replace("level / 200", "level / 100"))
