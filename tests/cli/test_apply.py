import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import Base

import ftn_platform as ftn
from ftn_platform.images import Picture, decode, encode, to_pixels, to_tensor


@pytest.fixture(autouse=True)
def files(workspace, dial, photos):
    dial.save("dial")
    shutil.copytree(photos / "test", "in")
    shutil.copytree(photos / "validation", "in/sub")


def pixels(path):
    return np.asarray(Image.open(path))


@pytest.mark.parametrize("strength", [("--alpha", "0.6"), ("--level", "50"), ("--alpha-map", "mask.png")])
def test_each_way_to_give_the_strength_writes_the_models_output(cli, dial, strength):
    Image.new("L", (4, 4), 153).save("mask.png")
    assert cli("apply", "dial", "in/0.png", "-o", "new/out.png", *strength).status == 0
    expected = to_pixels(dial(to_tensor(pixels("in/0.png")), alpha=0.6).detach())
    np.testing.assert_allclose(pixels("new/out.png"), expected, atol=1)


def test_a_folder_keeps_its_structure_and_one_bad_file_stops_no_other(cli):
    Path("in/bad.png").write_text("not an image")
    answer = cli("apply", "dial", "in", "-o", "out", "--alpha", "1")
    assert answer.status == 1
    assert "bad.png" in answer.err
    written = sorted(path.relative_to("out").as_posix() for path in Path("out").rglob("*.*"))
    assert written == ["0.png", "1.png", "sub/0.png", "sub/1.png"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("in/0.png", "-o", "in/0.png"), "overwrite an input"),
        (("in", "-o", "link"), "overwrite an input"),
        (("in", "-o", "in/sub"), "exists"),
        (("in/0.png", "-o", "in/0.png", "--force"), "overwrite an input"),
        (("in", "in/sub", "-o", "in/sub", "--force"), "overwrite an input"),
        (("in/0.png", "in/sub/0.png", "-o", "out"), "would both be written"),
        (("in/0.png", "-o", "out.pgn"), "not an image file"),
        (("in", "-o", "out.png"), "need a folder"),
    ],
)
def test_no_input_is_overwritten_and_no_two_share_an_output(cli, arguments, message):
    Path("link").symlink_to("in")
    before = {path: path.read_bytes() for path in Path().rglob("*.png")}
    answer = cli("apply", "dial", *arguments, "--alpha", "1")
    assert answer.status == 2
    assert message in answer.err
    assert {path: path.read_bytes() for path in Path().rglob("*.png")} == before


@pytest.mark.parametrize("arguments", [("in", "-o", "out"), ("in/1.png", "-o", "out"), ("in/0.png", "-o", "out/1.png")])
def test_another_file_is_replaced_only_by_force(cli, arguments):
    Path("out").mkdir()
    Path("out/1.png").write_text("another photo")
    answer = cli("apply", "dial", *arguments, "--alpha", "1")
    assert answer.status == 2
    assert "1.png exists. Choose another -o, or pass --force" in answer.err
    assert [path.read_text() for path in Path("out").iterdir()] == ["another photo"]
    assert cli("apply", "dial", *arguments, "--alpha", "1", "--force").status == 0
    assert pixels("out/1.png").ndim == 3


def test_a_pattern_after_o_replaces_no_photo(cli):
    before = Path("in/0.png").read_bytes()
    assert cli("apply", "dial", "--alpha", "1", "-o", *sorted(Path("in").glob("*.png"))).status == 2
    assert Path("in/0.png").read_bytes() == before


def test_skip_existing_does_the_rest_of_a_batch(cli):
    command = ("apply", "dial", "in", "-o", "out", "--level", "auto", "--json", "--skip-existing")
    first, *rest = cli(*command).json["outputs"]
    whole = Path(first).read_bytes()
    Path(first).unlink()
    Path(rest[0]).write_text("kept")
    answer = cli(*command).json
    assert (answer["outputs"], answer["skipped"]) == ([first], rest)
    assert (Path(first).read_bytes(), Path(rest[0]).read_text()) == (whole, "kept")
    one = cli("apply", "dial", "in/0.png", "-o", first, "--level", "auto", "--skip-existing")
    assert (one.status, "Skipped 1" in one.out) == (0, True)


@pytest.mark.parametrize("out", ["in/out", "in/sub/new/out/", "elsewhere"])
def test_the_output_folder_is_never_read_as_input(cli, out):
    command = ("apply", "dial", "in", "-o", out, "--alpha", "1", "--json")
    outputs = cli(*command).json["outputs"]
    Path("in/a link").symlink_to(Path(out).resolve())
    assert cli(*command, "--force").json["outputs"] == outputs
    assert len(list(Path(out).rglob("*.png"))) == 4


def test_inputs_may_lie_in_the_output_folder(cli):
    assert len(cli("apply", "dial", "in", "-o", ".", "--alpha", "1", "--json").json["outputs"]) == 4


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
def test_metadata_is_kept_unless_it_is_stripped(cli, suffix):
    exif = Image.Exif()
    exif.update({Base.Artist: "The artist", Base.Orientation: 6})
    Image.open("in/0.png").save("photo.jpg", exif=exif, xmp=b"<x>The artist</x>", dpi=(300, 300))
    for out, options, count in ((f"kept{suffix}", (), 2), (f"bare{suffix}", ("--strip-metadata",), 0)):
        assert cli("apply", "dial", "photo.jpg", "-o", out, "--alpha", "1", *options).status == 0
        assert Path(out).read_bytes().count(b"The artist") == count
        picture = decode(Path(out).read_bytes(), out)
        assert (picture.pixels.shape, picture.dpi) == ((64, 48, 3), pytest.approx((300, 300), abs=0.1))


def test_an_output_too_large_for_its_format_is_refused_before_the_model_runs(cli):
    network = ftn.build_network("cfsnet-10", channels=4, blocks=1, scale=4)
    for parameter in network.parameters():
        parameter.data.fill_(1e30)  # Running it would be another error.
    ftn.attach(network, ftn.FTN()).save("upscaler")
    Image.new("RGB", (4096, 2), "red").save("wide.webp")
    answer = cli("apply", "upscaler", "wide.webp", "-o", "out", "--alpha", "1")
    assert answer.status == 2
    assert "would be 16384×8" in answer.err


def test_awkward_names_each_keep_their_own_output(cli, dial):
    names = ["a.1.png", "a.2.png", "x.png", "x.jpg", "one/y.png", "two/y.png", "IMG.JPG", "照片 1.png", "[1]::?#.png"]
    for index, name in enumerate(names):
        Path("odd", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8 + index, 5), (20 * index, 90, 200)).save(Path("odd", name))
    Path("odd/__MACOSX").mkdir()
    for junk in ("Thumbs.db", ".DS_Store", "__MACOSX/._x.png", "phone.HEIC"):
        Path("odd", junk).write_text("junk")
    answer = cli("apply", "dial", "odd", "-o", "out", "--alpha", "1", "--json")
    assert sorted(answer.json["outputs"]) == sorted(str(Path("out", name).resolve()) for name in names)
    assert "left out for their format: 1 .heic" in answer.err
    for name in names:
        expected = to_pixels(dial(to_tensor(pixels(Path("odd", name))), alpha=1).detach())
        np.testing.assert_allclose(pixels(Path("out", name)), expected, atol=12 if "jpg" in name.lower() else 1)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_is_kept(cli):
    name = os.fsdecode(b"caf\xe9.png")
    shutil.copy("in/0.png", name)
    assert "caf\\xe9.png" in cli("apply", "dial", name, "-o", "out", "--alpha", "1").out
    assert os.listdir(b"out") == [b"caf\xe9.png"]  # noqa: PTH208


@pytest.mark.parametrize("size", [(1, 1), (3, 2), (543, 337)])
def test_any_size_comes_out_as_the_model_gives_it(cli, dial, size):
    Image.open("in/0.png").resize(size).save("photo.png")
    assert cli("apply", "dial", "photo.png", "-o", "out.png", "--alpha", "1").status == 0
    assert Image.open("out.png").size == size
    expected = to_pixels(dial(to_tensor(pixels("photo.png")), alpha=1).detach())
    np.testing.assert_allclose(pixels("out.png"), expected, atol=1)


@pytest.mark.parametrize(("colours", "transparent"), [(1, False), (1, True), (3, True)])
def test_sixteen_bits_grey_and_transparency_come_out_as_they_went_in(cli, dial, colours, transparent):
    values = np.random.default_rng(0).integers(20_000, 40_000, (12, 10, 4), np.uint16)
    picture = Picture(values[..., :colours], values[..., 3:] if transparent else None)
    Path("deep.png").write_bytes(encode(picture, ".png"))
    assert cli("apply", "dial", "deep.png", "-o", "out.png", "--alpha", "1").status == 0
    written = decode(Path("out.png").read_bytes(), "out.png")
    output = dial(to_tensor(picture.pixels).expand(-1, 3, -1, -1), alpha=1).detach()
    expected = to_pixels(output if colours == 3 else output.mean(1, True), np.uint16)
    np.testing.assert_allclose(written.pixels, expected, atol=1, strict=True)
    np.testing.assert_array_equal(written.opacity, picture.opacity, strict=True)


def test_a_truncated_jpeg_and_a_blocked_output_stop_no_other_file(cli):
    Image.open("in/0.png").save("whole.jpg", quality=100)
    Path("in/cut.jpg").write_bytes(Path("whole.jpg").read_bytes()[:1500])
    Path("out/0.png").mkdir(parents=True)
    answer = cli("apply", "dial", "in", "-o", "out", "--alpha", "1", "--json")
    reply = json.loads(answer.out)
    assert (answer.status, len(reply["outputs"])) == (1, 3)
    assert sorted(Path(name).name for name in reply["failures"]) == ["0.png", "cut.jpg"]


def test_two_names_for_one_output_do_not_overwrite_each_other(cli, dial):
    Path("out").mkdir()
    Path("out/sub").symlink_to(".")
    answer = cli("apply", "dial", "in", "-o", "out", "--alpha", "1")
    assert (answer.status, answer.err.count("is the same file as")) == (1, 2)
    expected = to_pixels(dial(to_tensor(pixels("in/0.png")), alpha=1).detach())
    np.testing.assert_allclose(pixels("out/0.png"), expected, atol=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("empty", "-o", "out"), "empty holds no images"),
        (("in/0.png", "-o", "out.gif"), "out.gif is not an image file that"),
        (("dial/model.json", "-o", "out"), "model.json is not an image file that"),
        (("in", "-o", "dial/model.json"), "must be a folder"),
    ],
)
def test_a_mistaken_path_is_refused_and_nothing_is_written(cli, arguments, message):
    Path("empty").mkdir()
    answer = cli("apply", "dial", *arguments, "--alpha", "1")
    assert answer.status == 2
    assert message in answer.err
    assert not list(Path().glob("out*"))
