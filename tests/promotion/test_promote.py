"""The gate, the record and rollbacks, on a real registry."""

import copy
import getpass
import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import ftn_platform as ftn
from ftn_platform.inference import Calibration
from ftn_platform.tasks import TASKS
from ftn_platform.tracking import AliasChange, ChampionAlias, find_version
from ftn_platform.tracking.champion import champion_stack

FIRST = "models:/study/1"


@pytest.fixture
def collapsed_dial(trained):
    """A dial that equals `trained` at both ends, but at α = 1 has one layer scaled up and the next scaled down.

    The scales cancel at α = 1 but not in between, which training on the ends alone would never notice.
    """
    adapted = trained.fold(1)
    with torch.no_grad():
        for parameter in adapted.tail[3].parameters():
            parameter.mul_(256)
        adapted.tail[5].weight.div_(256)
    dial = ftn.attach(trained.network, ftn.DNI())
    dial.task, dial.calibration = trained.task, trained.calibration
    for names, transition in zip(dial.adapter.stacks, dial.adapter.transitions, strict=True):
        offsets = [adapted.get_parameter(name) - trained.network.get_parameter(name) for name in names]
        transition.offset.data.copy_(torch.stack(offsets).flatten(1))
    return dial


def champion():
    version = ChampionAlias("study").version
    return version and version.address


def refusal(answer):
    assert answer.status == 1, answer.err
    return " ".join(json.loads(answer.out)["objections"])


def test_the_gate_scores_the_images_that_ranked_the_version_and_records_who_when_and_why(cli, client, swept):
    start = datetime.now(UTC).replace(microsecond=0)
    assert cli("promote", FIRST, "--dry-run", "--json").json["outcome"] == "passed"
    assert champion() is None
    answer = cli("promote", FIRST, "--reason", "it's <b>fine</b>", "--json").json
    validation = swept[1].models[0]["validation"]
    assert answer["candidate"]["protocol"] == validation["protocol"]
    assert answer["candidate"]["score"] == pytest.approx(validation["score"], abs=0.01)
    assert cli("promote", FIRST, "--json").json["outcome"] == "unchanged"
    (change,) = ChampionAlias("study").history
    assert (change.version, change.who, change.why, change.forced) == (1, getpass.getuser(), "it's <b>fine</b>", False)
    assert start <= datetime.fromisoformat(change.when) <= datetime.now(UTC)


def test_python_promotes_and_rolls_back_with_the_results_that_the_commands_print(
    cli, register, trained, collapsed_dial, photos
):
    second, collapsed = register(trained), register(collapsed_dial)
    assert ftn.promote(FIRST)["outcome"] == "promoted"
    dry_run = ftn.promote(second, data=photos / "validation", dry_run=True)
    assert dry_run == cli("promote", second, "--data", photos / "validation", "--dry-run", "--json").json
    assert (dry_run["outcome"], champion()) == ("passed", FIRST)
    assert (ftn.promote(collapsed)["outcome"], champion()) == ("refused", FIRST)

    promoted = ftn.promote(second, reason="Sharper")
    assert (promoted["previous"], promoted["record"]["why"], champion()) == (FIRST, "Sharper", second)
    restored = ftn.rollback("study", reason="Banding")
    assert (restored["model"], restored["previous"], restored["record"]["why"]) == (FIRST, second, "Banding")
    assert json.loads(json.dumps([promoted, restored])) == [promoted, restored]

    for mistake, message in [
        (lambda: ftn.promote(trained), "not a Dial"),
        (lambda: ftn.promote(second, tolerance=float("nan")), "from 0 up"),
        (lambda: ftn.promote(second, tolerance=-1), "from 0 up"),
        (lambda: ftn.rollback("study", reason="x" * 501), "Shorten it"),
    ]:
        with pytest.raises(ftn.UserError, match=message):
            mistake()
    assert champion() == FIRST


def test_the_commands_print_both_scores_and_what_to_do_next(cli, register, trained):
    assert "Next: ftn serve models:/study@champion" in cli("promote", FIRST).out
    printed = cli("promote", register(trained)).out
    for text in ("level 50", "candidate, version 2", "champion, version 1", "`ftn rollback study` restores version 1"):
        assert text in printed
    assert f"{FIRST} is the champion again, in place of version 2." in cli("rollback", "study").out


def test_good_ends_with_a_bad_middle_are_refused_even_with_no_champion(cli, register, trained, collapsed_dial):
    x = torch.rand(1, 3, 16, 16)
    for end in (0, 1):
        torch.testing.assert_close(collapsed_dial(x, alpha=end), trained(x, alpha=end), atol=1e-3, rtol=0)
    address = register(collapsed_dial)
    assert "collapses between its ends. At level 50, α = 0.50 scores" in refusal(cli("promote", address, "--json"))
    assert champion() is None
    assert find_version(address).tags["gate"].startswith("Refused by")

    assert "by force" in cli("promote", address, "--force").out
    (change,) = ChampionAlias("study").history
    assert change.forced
    assert "collapses" in change.objections[0]


def test_a_worse_broken_or_different_model_is_refused(cli, register, trained):
    def changed(shift=0.0, task=None, levels=None):
        dial = copy.deepcopy(trained)
        dial.network.tail[5].bias.data += shift
        dial.task = TASKS.resolve(task) if task else dial.task
        dial.calibration = Calibration(levels=levels, alphas=(0, 1)) if levels else dial.calibration
        return register(dial)

    cli("promote", FIRST)
    worse = changed(shift=0.2)
    for address, cause in {
        worse: "worse, and the tolerance is 0.05",
        changed(shift=float("nan")): "not finite",
        changed(task={"name": "dejpeg"}): "its task.name is dejpeg, and the champion's is denoise",
        changed(task={"name": "denoise", "levels": (20, 50)}, levels=(20, 50)): "serves levels 20 to 50",
    }.items():
        assert cause in refusal(cli("promote", address, "--json"))
    assert champion() == FIRST
    assert "of doing nothing" in refusal(cli("promote", worse, "--tolerance", 9, "--json"))
    cli("promote", changed(shift=0.02))
    worse = changed()
    assert "the tolerance is 0" in refusal(cli("promote", worse, "--tolerance", 0, "--json"))
    answer = cli("promote", worse, "--tolerance", 9, "--json").json
    assert answer["candidate"]["protocol"] == answer["champion"]["protocol"]
    assert champion() == worse


def test_finite_weights_with_infinite_output_are_refused(cli, register, trained):
    for layer in (trained.network.tail[3], trained.network.tail[5]):
        layer.weight.data.fill_(1e30)
    assert "not finite" in refusal(cli("promote", register(trained), "--json"))


def test_other_images_can_be_named_but_not_test_images(cli, register, trained, photos, tmp_path):
    (tmp_path / "mixed").mkdir()
    for split in ("validation", "test"):
        shutil.copy(photos / split / "0.png", tmp_path / "mixed" / f"{split}.png")
    unrecorded = register(trained, recorded=False)
    for arguments, message in [
        (("promote", FIRST, "--data", "mixed"), "holds test images"),
        (("promote", FIRST, "--data", photos / "train"), "holds training images"),
        (("promote", FIRST, "--data", f"{photos / 'train'}::[01].png"), "holds training images"),
        (("promote", unrecorded), "--data"),
        (("promote", "models:/study/9"), "The registry has no"),
        (("promote", "a-folder"), "not a model address"),
        (("promote", FIRST, "--tolerance", "nan"), "from 0 up"),
        (("promote", FIRST, "--reason", "x" * 501), "Shorten it to 500"),
        (("rollback", "study"), "no earlier champion"),
        (("rollback", "stud"), "no model called 'stud'"),
        (("serve", "models:/study@champion", "--port", 28731, "--max-queue", 0), "greater than 0"),
        (("serve", FIRST, "--host", "0.0.0.0"), "FTN_SERVE_TOKEN"),
        (("report", "stud"), "Did you mean 'study'?"),
    ]:
        answer = cli(*arguments)
        assert (answer.status, message in answer.err) == (2, True), answer.err
    assert cli("promote", unrecorded, "--data", photos / "validation", "--json").json["candidate"]["images"] == 2


def test_rollbacks_walk_back_past_deleted_versions_and_moves_by_hand(cli, client, register, trained):
    second, third, _ = (register(trained) for _ in range(3))
    for address in (FIRST, second, third):
        assert cli("promote", address).status == 0
    stale = ChampionAlias("study")
    client.set_registered_model_alias("study", "champion", "4")
    with pytest.raises(ftn.UserError, match="changed meanwhile"):
        stale.apply(AliasChange(action="promote", version=1, previous=3, why="late"))
    client.delete_model_version("study", "2")
    assert [cli("rollback", "study", "--json").json["model"] for _ in range(2)] == [third, FIRST]
    assert (cli("rollback", "study").status, champion()) == (2, FIRST)


@given(st.lists(st.integers(0, 4), max_size=20))
def test_a_rollback_undoes_the_latest_promotion_that_stands(steps):
    expected, history = [], []
    for step in steps:
        previous = expected[-1] if expected else None
        if step and step != previous:
            expected.append(step)
            history.append(AliasChange(action="promote", version=step, previous=previous, why=""))
        elif not step and len(expected) > 1:
            expected.pop()
            history.append(AliasChange(action="rollback", version=expected[-1], previous=previous, why=""))
    assert champion_stack(history) == expected


def test_training_again_does_not_undo_a_rollback(cli, client, tiny):
    command = ("train", "quickstart", *tiny, "name=study", "promote=true")
    assert "--untracked" in cli(*command, "--untracked").err
    client.set_registered_model_alias("study", "champion", "1")
    command = (*command, "data.validation=null", "method.name=dni", "--json")
    assert cli(*command).json["promotion"]["outcome"] == "promoted"
    assert cli(*command).json["promotion"]["outcome"] == "unchanged"
    cli("rollback", "study")
    assert cli(*command).json["promotion"]["outcome"] == "skipped"
    assert champion() == FIRST


def test_a_dial_on_pairs_is_scored_on_its_held_out_pairs(cli, client, tiny, photos):
    for folder, gain in {"clean": 1, "dim": 0.9, "dark": 0.7}.items():
        Path("pairs", folder).mkdir(parents=True)
        for photo in (photos / "train").iterdir():
            Image.open(photo).point(lambda value, gain=gain: round(value * gain)).save(
                Path("pairs", folder, photo.name)
            )
    pairs = "task.pairs=[{level: 1, degraded: dim, clean: clean}, {level: 2, degraded: dark, clean: clean}]"
    data = ("data.train=pairs", "data.validation=null", "data.test=null")
    outcome = cli("train", "quickstart", *tiny, "task.name=paired", pairs, *data, "promote=true", "--json").json
    assert outcome["promotion"]["candidate"]["protocol"] == outcome["models"][0]["validation"]["protocol"]
