import json
import os
import pickle
import shutil
import sys
from pathlib import Path

import pytest
import webdataset
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ftn_platform import storage
from ftn_platform.data import open_shards, write_shards
from ftn_platform.errors import UserError


def write(folder, out="out", **options):
    return write_shards(str(folder), storage.locate(out), **options)


@pytest.mark.parametrize("out", ["out [1]", "memory://bucket/set"])
def test_shards_hold_every_file_unchanged(folder, out):
    images = write(folder, out, shard_bytes=15_000)
    assert len({entry.shard for entry in images.entries}) > 1
    assert {entry.name: content for entry, content in open_shards(images.folder)} == {
        path.name: path.read_bytes() for path in folder.iterdir()
    }


def test_webdataset_reads_awkward_names_as_separate_samples(folder):
    names = ["a.1.png", "a.2.png", "sub/a.1.png", "IMG.JPG", "照片 1.png", "a.1.jpg"]
    (folder / "sub").mkdir()
    for index, name in enumerate(names):
        (folder / f"{index}.png").rename(folder / name)
    (folder / "__MACOSX").mkdir()
    for junk in ("Thumbs.db", ".DS_Store", "._a.1.png", "__MACOSX/x.png"):
        (folder / junk).write_bytes(b"junk")
    write(folder)
    samples = list(webdataset.WebDataset("out/ftn-000000.tar", shardshuffle=False))
    assert {json.loads(sample["json"])["name"]: sample["png"] for sample in samples} == {
        name: (folder / name).read_bytes() for name in names
    }
    assert json.loads(Path("out/manifest.json").read_text())["skipped"] == []


def test_linked_folders_are_followed_once(folder, photos):
    (folder / "more").symlink_to(photos / "test")
    (folder / "loop").symlink_to(folder.absolute())
    assert len(write(folder)) == 8


def test_unreadable_files_are_named_and_left_out(cli, folder):
    Image.open(folder / "0.png").save("whole.jpg", quality=100)
    (folder / "cut.jpg").write_bytes(Path("whole.jpg").read_bytes()[:1500])
    (folder / "gone.png").symlink_to("nowhere")
    answer = cli("shards", folder, "out", "--json")
    assert (answer.json["images"], answer.json["skipped"]) == (6, 2)
    assert "cut.jpg is damaged" in answer.err
    assert "gone.png cannot be read" in answer.err


def test_a_folder_is_sharded_once_until_it_changes(folder, shard):
    first = shard(folder)
    written = (first.folder / "ftn-000000.tar").stat().st_mtime_ns
    assert shard(folder) == first
    assert (first.folder / "ftn-000000.tar").stat().st_mtime_ns == written
    shutil.copy(folder / "1.png", folder / "0.png")
    assert shard(folder).fingerprint != first.fingerprint


def test_the_fingerprint_does_not_depend_on_where_the_images_are(folder, photos, shard):
    assert shard(folder).fingerprint == shard(photos / "train").fingerprint == shard(write(folder).folder).fingerprint


def test_an_interrupted_set_never_passes_for_whole_and_can_be_redone(folder, shard, monkeypatch):
    def interrupt(path, content, write=storage.write_atomically):
        if path.name == "ftn-000001.tar":
            raise KeyboardInterrupt
        write(path, content)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(storage, "write_atomically", interrupt)
        write(folder, shard_bytes=1)
    with pytest.raises(UserError, match="not a whole set of shards"):
        shard("out")
    assert len(write(folder)) == 6
    assert sorted(path.name for path in Path("out").iterdir()) == ["ftn-000000.tar", "manifest.json"]


def test_other_files_are_never_overwritten(folder):
    Path("out").mkdir()
    Path("out/ftn-000000.tar").write_text("theirs")
    with pytest.raises(UserError, match="not an empty folder"):
        write(folder)
    assert Path("out/ftn-000000.tar").read_text() == "theirs"


def test_a_truncated_shard_is_refused_when_opened_and_when_read(folder):
    images = write(folder)
    path = Path("out/ftn-000000.tar")
    path.write_bytes(path.read_bytes()[:20_000])
    for use in (lambda: open_shards(images.folder), lambda: list(images)):
        with pytest.raises(UserError, match=r"ftn-000000\.tar is missing or damaged"):
            use()


def test_an_empty_folder_is_refused():
    Path("empty").mkdir()
    with pytest.raises(UserError, match="holds no images"):
        write("empty")


def test_one_changed_bit_in_a_shard_is_noticed(folder):
    images = write(folder)
    content = bytearray(Path("out/ftn-000000.tar").read_bytes())
    content[images.entries[3].offset + 200] ^= 1
    Path("out/ftn-000000.tar").write_bytes(content)
    with pytest.raises(UserError, match="missing or damaged"):
        list(images)


@pytest.mark.parametrize("change", [{"shard": "../photos/0.png"}, {"shard": -1}, {"offset": None}, {"width": 0}])
def test_a_manifest_holds_no_paths_and_no_nonsense(folder, change):
    images = write(folder)
    manifest = json.loads(Path("out/manifest.json").read_text())
    manifest["images"][0] |= change
    Path("out/manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(UserError, match=r"manifest\.json is missing or damaged"):
        open_shards(images.folder)


@given(st.integers(1, 40_000), st.sets(st.integers(0, 5)))
def test_any_subset_returns_its_own_files_after_pickling(originals, tmp_path_factory, shard_bytes, chosen):
    images = write("photos", tmp_path_factory.mktemp("out"), shard_bytes=shard_bytes)
    entries = [images.entries[index] for index in sorted(chosen)]
    subset = pickle.loads(pickle.dumps(images.subset(entries)))
    assert list(subset) == [(entry, originals[entry.name]) for entry in entries]


def test_shards_are_copied_through_ftn_shards_with_their_fingerprint(folder, originals, contents):
    images = write(folder)
    copy = write("out", "copy", shard_bytes=1)
    assert (copy.fingerprint, contents(copy)) == (images.fingerprint, originals)


def test_linked_shards_are_read(folder, shard):
    images = write(folder)
    shutil.copytree(Path("out").absolute(), "links", copy_function=os.symlink)
    assert list(shard("links")) == list(images)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_is_escaped(folder, originals, contents):
    (folder / "0.png").rename(folder / os.fsdecode(b"caf\xe9.png"))
    assert contents(write(folder))["caf\\xe9.png"] == originals["0.png"]


def test_sharding_needs_none_of_the_network_clients(python, folder):
    missing = "dict.fromkeys(['datasets', 'huggingface_hub', 's3fs', 'requests', 'aiohttp'])"
    code = f"import sys; sys.modules.update({missing}); import ftn_platform.__main__"
    assert python("-c", code, "shards", folder, "out", "--json").json["images"] == 6


def test_a_file_past_the_size_limit_is_left_out_unread(cli, folder):
    (folder / "huge.tif").touch()
    os.truncate(folder / "huge.tif", 3 * 10**9)
    answer = cli("shards", folder, "out", "--json")
    assert answer.json["images"] == 6
    assert "huge.tif is 3.0 GB, over the limit" in answer.err


def test_implicit_sharding_shows_a_bar_in_a_terminal(folder, shard, monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    shard(folder)
    assert "6/6" in capsys.readouterr().err
