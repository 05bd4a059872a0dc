import base64
import shutil
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from ftn_platform.data import check_source
from ftn_platform.errors import UserError

LAYOUTS = {
    "div2k": ("DIV2K_train_HR", "{:04d}.png"),
    "div2k:validation": ("DIV2K_valid_HR", "08{:02d}.png"),
    "coco": ("train2014", "COCO_train2014_{:012d}.jpg"),
    "coco:validation": ("val2014", "COCO_val2014_{:012d}.jpg"),
}


@pytest.fixture
def publish(web, folder, monkeypatch):
    """Puts a set on the mirror in its publisher's layout, and returns its files."""
    monkeypatch.setenv("FTN_MIRROR", web.url)

    def publish(name, count=6):
        top, pattern = LAYOUTS[name]
        with zipfile.ZipFile(web.root / f"{top}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.mkdir(top)
            for index in range(count):
                with archive.open(f"{top}/{pattern.format(index + 1)}", "w") as file:
                    Image.open(folder / f"{index}.png").save(file, "PNG" if "png" in pattern else "JPEG")
            return {member: archive.read(member) for member in archive.namelist()[1:]}

    return publish


def starts(web):
    return [headers["Range"] for _, headers in web.requests if "Range" in headers]


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_name_is_downloaded_once_and_only_when_it_is_used(web, publish, shard, contents, workspace, name):
    files = publish(name)
    check_source(name)
    assert web.requests == []
    assert contents(shard(name)) == files
    web.requests.clear()
    assert contents(shard(name)) == files
    assert web.requests == list(workspace.rglob("*.partial")) == []


def test_a_mirror_may_be_a_folder_and_keeps_its_files(web, publish, shard, contents, monkeypatch):
    files = publish("coco")
    monkeypatch.setenv("FTN_MIRROR", str(web.root))
    assert contents(shard("coco")) == files
    assert (web.root / "train2014.zip").exists()


def test_a_download_outlasts_more_dropped_connections_than_there_are_retries(web, publish, shard, contents):
    files = publish("div2k")
    web.most, web.statuses = lambda start: 5000, [503, 429]
    assert contents(shard("div2k")) == files
    assert starts(web)[:5] == [f"bytes={5000 * index}-" for index in range(1, 6)]


@pytest.fixture
def interrupted(web, publish, shard):
    files = publish("div2k")
    web.most = lambda start: 0 if start else 9000
    with pytest.raises(UserError, match=r"Cannot use http.*DIV2K_train_HR\.zip"):
        shard("div2k")
    web.most = lambda start: None
    web.requests.clear()
    return files


@pytest.mark.parametrize("ranges", [True, False])
def test_the_next_run_resumes_a_download(web, interrupted, shard, contents, ranges):
    web.ranges = ranges
    assert contents(shard("div2k")) == interrupted
    assert starts(web) == ["bytes=9000-"]


def test_a_file_that_changed_meanwhile_is_not_resumed(web, interrupted, publish, shard, contents):
    files = publish("div2k", count=4)
    assert contents(shard("div2k")) == files
    assert starts(web) == []


def test_a_damaged_download_is_not_kept(interrupted, shard, contents, workspace):
    (partial,) = workspace.rglob("*.partial")
    partial.write_bytes(bytes(9000))
    with pytest.raises(UserError, match="damaged"):
        shard("div2k")
    assert contents(shard("div2k")) == interrupted


def test_a_pattern_of_web_archives_is_read(web, folder, photos, shard):
    shutil.make_archive(web.root / "part-0", "gztar", folder)
    shutil.make_archive(web.root / "part-1", "gztar", photos / "test")
    names = {entry.name for entry in shard(f"{web.url}/part-{{0..1}}.tar.gz::0.png").entries}
    assert names == {"part-0.tar.gz/0.png", "part-1.tar.gz/0.png"}


def test_credentials_reach_the_server_and_nothing_else(cli, web, folder):
    shutil.make_archive(web.root / "set", "zip", folder)
    url = web.url.replace("//", "//me:SECRET@") + "/set.zip?X-Amz-Signature=SECRET%2F1"
    answers = [cli("shards", url, "out", "--json")]
    path, headers = web.requests[-1]
    assert path.endswith("Signature=SECRET%2F1")
    assert headers["Authorization"] == f"Basic {base64.b64encode(b'me:SECRET').decode()}"
    # A new signature is the same source, or `out` would be refused as not empty.
    assert cli("shards", url.replace("SECRET", "OTHER"), "out", "--json").json == answers[0].json

    web.statuses = [403]
    answers += [cli("shards", url, "new"), cli("shards", url.replace("set.zip", "gone.zip"), "new")]
    answers += [cli("shards", url + "::none", "new"), cli("shards", url.replace(".zip", ""), "new")]
    web.shutdown()
    web.server_close()
    answers.append(cli("shards", url, "new"))
    assert [answer.status for answer in answers] == [0, 2, 2, 2, 2, 2]
    assert "answered 403" in answers[1].err
    assert not any("SECRET" in answer.out + answer.err for answer in answers)
    assert not any(b"SECRET" in path.read_bytes() + bytes(path) for path in Path().rglob("*") if path.is_file())


def test_the_web_is_read_and_never_written(cli, web, dial, folder):
    dial.save("dial")
    shutil.copy(folder / "0.png", web.root)
    for source, out in ((f"{web.url}/0.png", "web.png"), (folder / "0.png", "disk.png")):
        assert cli("apply", "dial", source, "-o", out, "--alpha", "1").status == 0
    assert Path("web.png").read_bytes() == Path("disk.png").read_bytes()
    assert "can only be read" in cli("shards", folder, f"{web.url}/out").err
