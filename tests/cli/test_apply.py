import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ftn_platform.images import to_pixels, to_tensor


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
        (("in", "-o", "in/sub"), "overwrite an input"),
        (("in/0.png", "in/sub/0.png", "-o", "out"), "would both be written"),
    ],
)
def test_no_input_is_overwritten_and_no_two_share_an_output(cli, arguments, message):
    Path("link").symlink_to("in")
    before = {path: path.read_bytes() for path in Path().rglob("*.png")}
    answer = cli("apply", "dial", *arguments, "--alpha", "1")
    assert answer.status == 2
    assert message in answer.err
    assert {path: path.read_bytes() for path in Path().rglob("*.png")} == before
