import re
from pathlib import Path


def test_the_report_is_the_one_logged_to_the_sweep_and_needs_no_other_file(cli, client, swept):
    answer = cli("report", "study", "--json").json
    page = Path("study-report.html").read_text("utf-8")
    assert answer["run_id"] == swept[1].run_id
    assert page == Path(client.download_artifacts(answer["run_id"], "report.html")).read_text("utf-8")
    assert all(address.startswith("data:") for address in re.findall(r'(?:src|href)="([^"]*)', page))
    assert "&lt;script&gt;alert(1)" in page
    assert "<script>alert" not in page
    assert cli("report", "study", "--run", "0" * 32).status == 2


def test_a_version_says_what_it_is(client, swept, photos):
    version = client.get_model_version("study", "1")
    assert " on adafm-net, for denoise from level 20 to 80, schedule path." in version.description
    assert f"{swept[1].models[0]['score']:.3f}" in version.description
    assert f"from base {version.tags['ftn.base']}" in version.description
    assert version.tags.items() >= {"levels": "20 to 80", "train_data": str(photos / "train")}.items()
