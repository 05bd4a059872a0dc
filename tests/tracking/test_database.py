"""`mlflow.db` when its creation is interrupted, when it is damaged, and when it is read-only."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from mlflow import MlflowClient
from sqlalchemy import Engine, event

import ftn_platform as ftn
from ftn_platform.tracking import MlflowTracker, tracking_uri

KILLED = """
import os, signal, sqlalchemy
from ftn_platform.tracking import MlflowTracker

@sqlalchemy.event.listens_for(sqlalchemy.Engine, "after_cursor_execute")
def kill(connection, cursor, statement, *_):
    if "CREATE TABLE logged_models" in statement:
        os.kill(os.getpid(), signal.SIGKILL)

MlflowTracker("study")
"""


def interrupt(migrate):
    """Presses Ctrl-C in the middle of one of MLflow's migrations."""

    def press(connection, cursor, statement, *_):
        if "CREATE TABLE logged_models" in statement:
            raise KeyboardInterrupt

    event.listen(Engine, "after_cursor_execute", press)
    try:
        with pytest.raises(KeyboardInterrupt):
            migrate()
    finally:
        event.remove(Engine, "after_cursor_execute", press)


def assert_a_run_can_be_made():
    run, _ = MlflowTracker("study").open("a", "base")
    assert MlflowClient(tracking_uri()).get_run(run).info.run_name == "base"


def test_sigkill_while_the_database_is_created_leaves_none(python, workspace):
    assert python("-c", KILLED).status == -signal.SIGKILL
    assert not (workspace / "mlflow.db").exists()
    assert_a_run_can_be_made()


@pytest.mark.parametrize("uri", ["", "sqlite:///elsewhere/{}.db"])
def test_ctrl_c_while_the_database_is_created_does_no_harm(monkeypatch, tmp_path, uri):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri.format(tmp_path.name))
    interrupt(lambda: MlflowTracker("study"))
    assert_a_run_can_be_made()


def test_a_half_migrated_database_is_made_anew(cli, workspace, tmp_path):
    interrupt(lambda: MlflowClient(f"sqlite:///{tmp_path}/half.db"))
    workspace.mkdir()
    shutil.copy("half.db", workspace / "mlflow.db")
    assert "There are no runs" in cli("report", "study").err
    assert_a_run_can_be_made()


def test_a_database_with_someones_rows_is_never_replaced(monkeypatch, tmp_path):
    with closing(sqlite3.connect("mine.db")) as database:
        database.executescript("CREATE TABLE notes (text); INSERT INTO notes VALUES ('keep');")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mine.db")
    assert_a_run_can_be_made()
    with closing(sqlite3.connect("mine.db")) as database:
        assert database.execute("SELECT text FROM notes").fetchall() == [("keep",)]


def test_a_workspace_may_have_the_characters_of_a_url_in_its_path(monkeypatch, tmp_path):
    monkeypatch.setenv("FTN_HOME", str(home := tmp_path / "why? 100%20 #1"))
    assert_a_run_can_be_made()
    assert list(tmp_path.iterdir()) == [home]


DAMAGE = {
    "empty": lambda content: b"",
    "half": lambda content: content[: len(content) // 8192 * 4096],
    "last bytes lost": lambda content: content[:-100],
    "header zeroed": lambda content: bytes(4096) + content[4096:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_database_gets_a_message_and_is_left_as_it_is(cli, copied, damage):
    database = copied / "mlflow.db"
    database.write_bytes(content := DAMAGE[damage](database.read_bytes()))
    for command in (("report", "quickstart"), ("rollback", "quickstart"), ("ui",)):
        answer = cli(*command)
        assert (answer.status, "mlflow.db is damaged. Restore it" in answer.err) == (2, True), answer.err
    with pytest.raises(ftn.UserError, match="is damaged"):
        MlflowTracker("quickstart")
    assert database.read_bytes() == content


def test_a_zeroed_table_is_found_when_it_is_read_and_before_any_training(copied):
    with closing(sqlite3.connect(copied / "mlflow.db")) as database:
        (page,) = database.execute("SELECT rootpage FROM sqlite_master WHERE name = 'model_version_tags'").fetchone()
    with (copied / "mlflow.db").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(bytes(4096))
    for action in (lambda: MlflowTracker("quickstart"), lambda: ftn.load("models:/quickstart/1")):
        with pytest.raises(ftn.UserError, match=r"mlflow\.db is damaged"):
            action()


def test_the_cure_for_a_damaged_database_registers_the_model_without_training(copied, train_again):
    os.truncate(copied / "mlflow.db", 10_000)
    assert "move it away" in train_again().err
    (copied / "mlflow.db").rename("damaged.db")
    answer = train_again()
    assert answer.err.count("reused") == 2
    assert ftn.load(answer.json["models"][0]["uri"]).task.name == "denoise"


COMMANDS = """
import json, sys
from ftn_platform.cli import main
from ftn_platform.serving.model import Model

statuses = [main(command) for command in json.loads(sys.argv[1])]
print(json.dumps([statuses, Model.load("models:/quickstart/1").version]))
"""


@pytest.mark.parametrize("moved", [False, True], ids=["in place", "moved"])
def test_a_read_only_workspace_can_be_used_but_not_changed(copied, photos, tiny, tmp_path, moved):
    ftn.load("models:/quickstart/1")
    home = copied.rename(tmp_path / "moved") if moved else copied
    for path in (home, *home.rglob("*")):
        path.chmod(path.stat().st_mode & ~0o222)
    shutil.copytree(photos / "test", "new photos")
    reading = [
        ["apply", "models:/quickstart/1", "new photos/0.png", "--level", "50", "-o", "out.png"],
        ["evaluate", "models:/quickstart/1", "new photos"],
        ["report", "quickstart"],
        ["promote", "models:/quickstart/1", "--dry-run"],
    ]
    writing = [["promote", "models:/quickstart/1", "--force"], ["train", "quickstart", *tiny, "storage=elsewhere"]]
    # Without this capability, permissions apply to root too.
    unprivileged = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] if os.geteuid() == 0 else []
    command = [*unprivileged, sys.executable, "-c", COMMANDS, json.dumps(reading + writing)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"FTN_HOME": str(home)})
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == [[0, 0, 0, 0, 2, 2], "1"], done.stderr
    assert done.stderr.count("mlflow.db is read-only") == 2
    assert "Traceback" not in done.stderr
    assert Path("out.png").exists()
    assert Path("quickstart-report.html").exists()
