import shutil


def test_a_runs_output_and_records_hold_no_credentials(cli, tiny, web, photos, workspace):
    shutil.make_archive(web.root / "test", "zip", photos / "test")
    address = web.url.replace("//", "//me:hunter2@") + "/test.zip?Signature=hunter2"
    answer = cli("train", "quickstart", *tiny, f"data.test={address}")
    assert f"{web.url}/test.zip" in answer.out
    assert "hunter2" not in answer.out + answer.err
    records = [path for path in workspace.rglob("*") if path.is_file() and "code" not in path.parts]
    assert [path for path in records if b"hunter2" in path.read_bytes()] == []
