import io
import pickle
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
import webdataset
from hypothesis import given
from hypothesis import strategies as st

from ftn_platform.data import check_source
from ftn_platform.errors import UserError

FORMATS = ["zip", "tar", "gztar", "bztar", "xztar"]


def packed(format):
    return Path(shutil.make_archive("set", format, ".", "photos"))


@pytest.mark.parametrize("format", FORMATS)
def test_an_archive_gives_its_images_unchanged(folder, originals, shard, contents, format):
    (folder / "__MACOSX").mkdir()
    for junk in ("Thumbs.db", ".DS_Store", "__MACOSX/._0.png"):
        (folder / junk).write_text("junk")
    assert contents(shard(packed(format))) == {f"photos/{name}": content for name, content in originals.items()}


@pytest.mark.parametrize("format", FORMATS)
def test_a_truncated_archive_is_refused_and_leaves_no_set(folder, shard, format):
    archive = packed(format)
    archive.write_bytes(archive.read_bytes()[:20_000])
    with pytest.raises(UserError, match=f"{archive.name} is damaged or cut short"):
        shard(archive)
    assert not list(Path().rglob("manifest.json"))


@given(st.integers(0, 70), st.sampled_from([0, 100]))
def test_a_tar_cut_between_its_members_does_not_pass_for_a_shorter_one(folder, shard, blocks, extra):
    archive = packed("tar")
    with tarfile.open(archive) as tar:
        starts = [member.offset for member in tar]
    archive.write_bytes(archive.read_bytes()[: starts[blocks % len(starts)] + extra])
    with pytest.raises(UserError, match="cut short"):
        shard(archive)


def test_a_wrong_checksum_at_the_end_of_a_compressed_tar_is_noticed(folder, shard):
    archive = packed("gztar")
    archive.write_bytes(archive.read_bytes()[:-8] + bytes(8))
    with pytest.raises(UserError, match="damaged"):
        shard(archive)


def test_a_member_past_the_size_limit_is_refused_from_its_header(shard):
    member = tarfile.TarInfo("huge.png")
    member.size = 5 * 10**9
    Path("huge.tar").write_bytes(member.tobuf())
    with pytest.raises(UserError, match=r"huge\.png is 5\.0 GB, over the limit"):
        shard("huge.tar")


def test_nothing_in_an_archive_is_unpacked_followed_or_unpickled(originals, shard, contents):
    class Trap:
        def __reduce__(self):
            return Path("sprung").touch, ()

    with tarfile.open("set.tar", "w") as tar:
        for name, content in {"0.png": originals["0.png"], "../1.png": b"x", "0.pyd": pickle.dumps(Trap())}.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
        link = tarfile.TarInfo("link.png")
        link.type, link.linkname = tarfile.SYMTYPE, str(Path("photos/2.png").absolute())
        tar.addfile(link)
    assert contents(shard("set.tar")) == {"0.png": originals["0.png"]}
    with pytest.raises(UserError, match="does not exist"):
        shard("pipe:touch sprung")
    assert sorted(path.name for path in Path().iterdir()) == ["cache", "photos", "set.tar"]


@pytest.fixture
def foreign(originals):
    """Three shards as webdataset writes them, with a mask beside each photo."""
    Path("wds").mkdir()
    Path("wds/manifest.json").write_text("[]")
    with webdataset.ShardWriter("wds/shard-%06d.tar", maxcount=2, verbose=0) as writer:
        for index in range(6):
            sample = {"image.png": originals[f"{index}.png"], "mask.png": originals["0.png"], "cls": index}
            writer.write({"__key__": f"sample{index}", **sample})


@pytest.mark.parametrize(
    ("location", "numbers"),
    [("wds", range(6)), ("wds/shard-{000000..000001}.tar", range(4)), ("wds/shard-000002.tar", range(4, 6))],
)
def test_shards_that_other_tools_wrote_are_read(foreign, originals, shard, location, numbers):
    assert [content for _, content in shard(f"{location}::*.image.png")] == [originals[f"{n}.png"] for n in numbers]
    assert len(shard(location)) == 2 * len(numbers)


def test_a_missing_shard_in_a_pattern_is_named(foreign, shard):
    with pytest.raises(UserError, match=r"shard-000003\.tar does not exist"):
        shard("wds/shard-{000000..000003}.tar")
    with pytest.raises(UserError, match="over 100000 files"):
        check_source("wds/shard-{0..999}{0..999}{0..999}.tar")


def test_a_pattern_picks_one_folder_of_an_archive(originals, shard, contents):
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.writestr("DIV2K/HR/0001.png", originals["0.png"])
        archive.writestr("DIV2K/LR/0001.png", originals["1.png"])
    assert contents(shard("set.zip::HR/*")) == {"DIV2K/HR/0001.png": originals["0.png"]}
    with pytest.raises(UserError, match="holds no images"):
        shard("set.zip::XR/*")


def test_what_a_folder_leaves_out_is_reported(cli, folder):
    packed("zip").rename(folder / "backup.zip")
    (folder / "phone.heic").write_text("")
    answer = cli("shards", folder, "out", "--json")
    assert answer.json["images"] == 6
    assert "backup.zip" in answer.err
    assert "1 .heic" in answer.err


@pytest.mark.parametrize("name", ["coco", "sample", "{old} scans", "{1..2}", "~$scans"])
def test_a_folder_is_a_folder_whatever_its_name(folder, shard, name):
    assert len(shard(folder.rename(name))) == 6


def test_a_tilde_is_the_home_folder(folder, shard, monkeypatch):
    monkeypatch.setenv("HOME", str(folder.absolute().parent))
    assert len(shard("~/photos")) == 6


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("div2k:valid", "Did you mean 'div2k:validation'"),
        ("sample:tset", "Did you mean 'sample:test'"),
        ("hf://photos", "hf://OWNER/NAME"),
        ("hf://me/photos?splt=test", "Did you mean 'split'"),
        ("hf://SECRET@me/photos", "HF_TOKEN"),
        ("s3://key:SECRET/more@bucket/set", "s3://bucket/set holds credentials"),
        ("nonsense://x", "Cannot open"),
    ],
)
def test_a_faulty_location_is_refused_with_the_cure(location, message):
    with pytest.raises(UserError, match=message) as caught:
        check_source(location)
    assert "SECRET" not in str(caught.value)
