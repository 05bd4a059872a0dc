import json
import shutil
from pathlib import Path

import pytest
import webdataset

from ftn_platform import storage
from ftn_platform.data import list_images, open_shards, write_shards
from ftn_platform.errors import UserError


@pytest.fixture
def folder(photos):
    return shutil.copytree(photos / "train", Path("photos"))


def write(folder, out="out", **options):
    return write_shards(list_images(str(folder)), storage.locate(out), **options)


@pytest.mark.parametrize("out", ["out [1]", "memory://bucket/set"])
def test_shards_hold_every_file_unchanged(folder, out):
    images = write(folder, out, shard_bytes=15_000)
    assert len({entry.shard for entry in images.entries}) > 1
    assert {entry.name: content for entry, content in open_shards(images.folder)} == {
        path.name: path.read_bytes() for path in folder.iterdir()
    }


def test_webdataset_reads_awkward_names_as_separate_samples(folder):
    names = ["a.1.png", "a.2.png", "sub/a.1.png", "IMG.PNG", "照片 1.png", "a.1.jpg"]
    (folder / "sub").mkdir()
    for index, name in enumerate(names):
        (folder / f"{index}.png").rename(folder / name)
    (folder / "__MACOSX").mkdir()
    for junk in ("Thumbs.db", ".DS_Store", "._a.1.png", "__MACOSX/x.png"):
        (folder / junk).write_bytes(b"junk")
    write(folder)
    samples = list(webdataset.WebDataset("out/shard-000000.tar", shardshuffle=False))
    assert sorted(json.loads(sample["json"])["name"] for sample in samples) == sorted(names)
    assert json.loads(Path("out/manifest.json").read_text())["skipped"] == []


def test_linked_folders_are_followed_once(folder, photos):
    (folder / "more").symlink_to(photos / "test")
    (folder / "loop").symlink_to(folder.absolute())
    assert len(list_images(str(folder))) == 8


def test_unreadable_files_are_named_and_left_out(cli, folder):
    (folder / "cut.png").write_bytes((folder / "0.png").read_bytes()[:300])
    answer = cli("shards", folder, "out", "--json")
    assert (answer.json["images"], answer.json["skipped"]) == (6, 1)
    assert "cut.png" in answer.err


def test_a_folder_is_sharded_once_until_it_changes(folder, shard):
    first = shard(folder)
    written = (first.folder / "shard-000000.tar").stat().st_mtime_ns
    assert shard(folder) == first
    assert (first.folder / "shard-000000.tar").stat().st_mtime_ns == written
    shutil.copy(folder / "1.png", folder / "0.png")
    assert shard(folder).fingerprint != first.fingerprint


def test_the_fingerprint_does_not_depend_on_where_the_images_are(folder, photos, shard):
    assert shard(folder).fingerprint == shard(photos / "train").fingerprint == shard(write(folder).folder).fingerprint


def test_an_interrupted_set_never_passes_for_whole_and_can_be_redone(folder):
    calls = iter(range(4))

    def interrupt():
        if next(calls, None) is None:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write(folder, shard_bytes=1, advance=interrupt)
    assert not Path("out/manifest.json").exists()
    assert len(write(folder)) == 6
    assert sorted(path.name for path in Path("out").iterdir()) == ["manifest.json", "shard-000000.tar"]


def test_other_files_are_never_overwritten(folder):
    Path("out").mkdir()
    Path("out/shard-000000.tar").write_text("theirs")
    with pytest.raises(UserError, match="not an empty folder"):
        write(folder)
    assert Path("out/shard-000000.tar").read_text() == "theirs"


def test_a_truncated_shard_is_refused_when_opened_and_when_read(folder):
    images = write(folder)
    path = Path("out/shard-000000.tar")
    path.write_bytes(path.read_bytes()[:20_000])
    for use in (lambda: open_shards(images.folder), lambda: list(images)):
        with pytest.raises(UserError, match=r"shard-000000\.tar is missing or damaged"):
            use()


def test_an_empty_folder_is_refused():
    Path("empty").mkdir()
    with pytest.raises(UserError, match="holds no images"):
        list_images("empty")
