"""A whole workspace of format 1, registry included, through the command line alone.

`1/workspace/` holds two archives of one folder, in which release 2300ecd ran these commands at /srv/ftn:

    ftn train study.yaml
    ftn train study.yaml method.name=dni
    ftn promote models:/study/1 --reason "The first model."
    ftn promote models:/study/2 --force --reason "A trial."
    ftn train study.yaml adaptation.steps=200 training.checkpoint_seconds=0.2   # Ctrl-C at step 32
    ftn apply models:/study@champion photos/validation/0.png --level 50 -o champion.png

The photos are crops of scikit-image's `astronaut` (public domain) and `chelsea` (CC0).
"""

import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

FIRST_SWEEP, SECOND_SWEEP = "3bfb77a451d74e4584b74d9582ace4be", "54ae32de66504cb9ad69f5b478cce1c8"
INTERRUPTED_SWEEP, INTERRUPTED_JOB = "b75ed42670e54799801ff758bd6028e4", "e37d98961bbd4400ba7bbf47bc2477dc"


@pytest.fixture(autouse=True)
def stored(workspace):
    for archive in Path(__file__).with_name("1").glob("workspace/*.tar.xz"):
        with tarfile.open(archive) as tar:
            tar.extraction_filter = getattr(tarfile, "data_filter", None)
            tar.extractall()
    Path("ftn-work").rename(workspace)


@pytest.fixture
def query(workspace):
    def query(statement, *parameters):
        with closing(sqlite3.connect(workspace / "mlflow.db")) as database:
            return [value for (value,) in database.execute(statement, parameters)]

    return query


def stored_weights(workspace):
    paths = [*workspace.glob("checkpoints/*/*.safetensors"), *workspace.glob("results/**/*.safetensors")]
    return {path: path.stat().st_mtime_ns for path in paths}


def test_the_champion_gives_the_image_it_gave(cli):
    answer = cli("apply", "models:/study@champion", "photos/validation/0.png", "--level", "50", "-o", "out.png")
    assert answer.status == 0, answer.err
    np.testing.assert_allclose(*(np.asarray(Image.open(name), int) for name in ("out.png", "champion.png")), atol=1)


@pytest.mark.parametrize(("options", "run"), [((), SECOND_SWEEP), (("--run", FIRST_SWEEP), FIRST_SWEEP)])
def test_each_sweep_has_its_report(cli, workspace, options, run):
    assert cli("report", "study", *options, "--json").json["run_id"] == run
    assert Path("study-report.html").read_bytes() == (workspace / f"artifacts/{run}/artifacts/report.html").read_bytes()


def test_a_rollback_follows_the_stored_history_and_a_promotion_adds_to_it(cli, query):
    history = "SELECT value FROM registered_model_tags WHERE key LIKE 'ftn.history.%' ORDER BY key"
    before = query(history)
    assert cli("rollback", "study", "--json").json["model"] == "models:/study/1"
    promotion = cli("promote", "models:/study/2", "--force", "--json").json
    assert ["doing nothing" in objection for objection in promotion["objections"]] == [True]  # It is barely trained.
    assert (promotion["outcome"], promotion["previous"]) == ("promoted", "models:/study/1")
    assert promotion["record"]["score"] == pytest.approx(10.8233, abs=1e-3)
    assert promotion["record"]["previous_score"] == pytest.approx(10.4840, abs=1e-3)
    assert (query(history)[:2], len(query(history))) == (before, 4)
    assert query("SELECT version FROM registered_model_aliases") == [2]


def test_finished_jobs_keep_their_runs_and_versions(cli, workspace, query):
    runs, weights = query("SELECT run_uuid FROM runs"), stored_weights(workspace)
    outcome = cli("train", "study.yaml", "--json").json
    assert (outcome["run_id"], outcome["models"][0]["uri"]) == (FIRST_SWEEP, "models:/study/1")
    assert query("SELECT run_uuid FROM runs") == runs
    assert query("SELECT version FROM model_versions ORDER BY version") == [1, 2]
    assert stored_weights(workspace) == weights


def test_the_interrupted_job_resumes_in_its_run_and_makes_one_version(cli, query):
    losses = "SELECT step FROM metrics WHERE key = 'loss' AND run_uuid = ? ORDER BY step"
    others = f"SELECT count(*) FROM metrics WHERE key = 'loss' AND run_uuid != '{INTERRUPTED_JOB}'"
    runs, before, other_points = query("SELECT run_uuid FROM runs"), query(losses, INTERRUPTED_JOB), query(others)
    outcome = cli("train", "study.yaml", "adaptation.steps=200", "--json").json
    (model,) = outcome["models"]
    assert (outcome["run_id"], model["run_id"], model["uri"]) == (INTERRUPTED_SWEEP, INTERRUPTED_JOB, "models:/study/3")
    steps = query(losses, INTERRUPTED_JOB)
    assert before
    assert ([step for step in steps if step <= 32], steps[-1]) == (before, 200)
    assert (query("SELECT run_uuid FROM runs"), query(others)) == (runs, other_points)
    assert query("SELECT DISTINCT status FROM runs") == ["FINISHED"]
    assert query("SELECT version FROM model_versions ORDER BY version") == [1, 2, 3]


def test_a_versions_lost_files_are_restored_from_the_stored_results(cli, workspace):
    for folder in workspace.glob("artifacts/*/artifacts/model"):
        shutil.rmtree(folder)
    assert cli("train", "study.yaml", "method.name=dni", "--json").json["models"][0]["uri"] == "models:/study/2"
    test_the_champion_gives_the_image_it_gave(cli)
