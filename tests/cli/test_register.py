import shutil

import ftn_platform as ftn
from ftn_platform.serving.model import Model


def test_a_jobs_folder_registers_once_with_its_scores_and_a_report(cli, client, swept):
    (job,) = swept[1].models
    first, again = (cli("register", job["folder"], "mine", "--json").json for _ in range(2))
    assert first["uri"] == again["uri"] == "models:/mine/1"
    assert first["validation"]["score"] == job["score"]
    assert cli("report", "mine", "--json").json["run_id"] == first["run_id"]
    assert ftn.promote(first["uri"], dry_run=True)["candidate"]["score"] == job["score"]


def test_without_its_images_it_says_so_and_takes_others_that_it_has_not_seen(cli, client, trained, photos, workspace):
    trained.save("dial")
    assert "training or test images" in cli("register", "dial", "mine", "--data", photos / "train").err
    shutil.rmtree(workspace / "shards")
    answer = cli("register", "dial", "mine")
    assert (answer.status, "out of reach. Name validation images with --data" in answer.out) == (0, True)
    assert "`ftn register`" in cli("report", "mine").err
    scored = cli("register", "dial", "mine", "--data", photos / "validation", "--json").json
    assert ftn.promote(scored["uri"], dry_run=True)["candidate"]["score"] == scored["validation"]["score"]


def test_a_dial_with_no_levels_serves_and_is_told_what_it_lacks(cli, client, dial, photos):
    ftn.attach(dial.network, ftn.FTN()).save("dial")
    result = cli("register", "dial", "mine", "--json").json
    assert "ftn.calibrate" in result["unscored"]
    Model.load(result["uri"]).warm()
    assert "no levels" in ftn.promote(result["uri"], data=photos / "validation")["objections"][0]


def test_mistakes_are_named(cli, dial):
    dial.save("dial")
    cases = {"not a saved model": ("none", "mine"), "cannot name": ("dial", "a/b"), "already": ("models:/a/1", "b")}
    for cause, arguments in cases.items():
        answer = cli("register", *arguments)
        assert (answer.status, cause in answer.err) == (2, True), answer.err
