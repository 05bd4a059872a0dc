import re
from pathlib import Path

import pytest


def test_the_report_is_the_one_logged_to_the_sweep_and_needs_no_other_file(cli, client, swept):
    answer = cli("report", "study", "--json").json
    page = Path("study-report.html").read_text("utf-8")
    assert answer["run_id"] == swept[1].run_id
    assert page == Path(client.download_artifacts(answer["run_id"], "report.html")).read_text("utf-8")
    assert all(address.startswith("data:") for address in re.findall(r'(?:src|href)="([^"]*)', page))
    assert answer["run_id"] in page
    assert re.search(r"\d{4}-\d\d-\d\d \d\d:\d\d UTC", page)
    assert "&lt;script&gt;alert(1)" in page
    assert "<script>alert" not in page
    assert cli("report", "study", "--run", "0" * 32).status == 2


@pytest.mark.parametrize("out", [(), ("-o", "study-report.html"), ("-o", "./")])
def test_another_file_is_replaced_only_by_force(cli, client, out):
    (file := Path("study-report.html")).write_text("my notes")
    answer = cli("report", "study", *out)
    assert (answer.status, "--force" in answer.err, file.read_text()) == (2, True, "my notes")
    assert cli("report", "study", *out, "--force").status == 0
    assert file.read_text("utf-8").startswith("<!doctype html>")


def test_the_default_name_replaces_a_report_that_can_be_fetched_again(cli, client, swept):
    assert [cli("report", "study").status for _ in range(2)] == [0, 0]
    experiment = client.get_run(swept[1].run_id).info.experiment_id
    later = client.create_run(experiment, tags={"ftn.best": "dial"}).info.run_id
    client.log_text(later, "<html>a later report</html>", "report.html")
    client.set_terminated(later)
    assert cli("report", "study").status == 0
    assert Path("study-report.html").read_text() == "<html>a later report</html>"
    Path("study-report.html").write_text("<html>a later REPORT</html>")
    assert cli("report", "study").status == 2


def test_a_path_that_ends_in_a_slash_is_a_folder(cli, client):
    assert cli("report", "study", "-o", "new/dir.v2/").status == 0
    assert Path("new/dir.v2/study-report.html").is_file()
    assert "not a folder" in cli("report", "study", "-o", "new/dir.v2/study-report.html/").err


def test_a_version_says_what_it_is(client, swept, photos):
    version = client.get_model_version("study", "1")
    assert " on adafm-net, for denoise from level 20 to 80, schedule path." in version.description
    assert f"{swept[1].models[0]['score']:.3f}" in version.description
    assert f"from base {version.tags['ftn.base']}" in version.description
    assert version.tags.items() >= {"levels": "20 to 80", "train_data": str(photos / "train")}.items()
