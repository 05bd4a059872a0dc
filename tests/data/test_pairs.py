"""Pairs under the names that public sets and people use."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ftn_platform import storage
from ftn_platform.config import Pair
from ftn_platform.data import Entry, ImageSet, pair_up
from ftn_platform.errors import UserError


def paired(names, *folders, sides=None, scale=1):
    """The name of each clean image's partner, at the last level."""
    entries = (Entry(name, side := (sides or {}).get(name, 8), side, name, "", 0, 1, 0, 0) for name in names)
    pairs = [Pair(level=level, degraded=degraded, clean=clean) for level, (degraded, clean) in enumerate(folders)]
    partners = pair_up(ImageSet(storage.locate("."), tuple(entries)), pairs, scale, "data.train").partners
    return {clean.name: degraded.name for clean, degraded in partners[pairs[-1].level].items()}


@pytest.mark.parametrize(
    ("folders", "degraded", "clean"),
    [
        (("lq", "hq"), "lq/{n}.jpg", "hq/{n}.png"),
        (("lq", "hq"), "lq/IMG-{n}.png", "hq/img_{n:03}.png"),
        (("LR/X4", "HR"), "LR/X4/{n:04}x4.png", "HR/{n:04}.png"),
        (("mild", "HR"), "mild/{n:04}x4m.png", "HR/{n:04}.png"),
        (("X4_sub", "HR_sub"), "X4_sub/0001x4_s{n:03}.png", "HR_sub/0001_s{n:03}.png"),
        (("a", "b"), "a/{word}x2.png", "b/{word}.png"),
        (("a", "b"), "a/{word}_LRBI_x4.png", "b/{word}_HR_x4.png"),
        (("a", "b"), "a/{word}_noisy.png", "b/{word}_gt.png"),
        (("a", "b"), "a/{word}_sigma25.png", "b/{word}.png"),
        (("a", "b"), "a/scan_{n}_600dpi.png", "b/print {n}.png"),
        (("a", "b"), "a/low{n:05}.png", "b/normal{n:05}.png"),
        (("small", "."), "small/{word}-q10.jpg", "{word}.png"),
        ((".", "."), "{n:04}x4.png", "{n:04}.png"),
        ((".", "."), "{word}.png", "{word}_gt.png"),
        ((".", "."), "rain-{n:03}.png", "norain-{n:03}.png"),
        ((".", "."), "img_{n:03}_SRF_4_LR.png", "img_{n:03}_SRF_4_HR.png"),
        ((".", "."), "Canon_{n:03}_LR4.png", "Canon_{n:03}_HR.png"),
        (("Data", "Data"), "Data/{n:04}_S6_L/{n:04}_NOISY_SRGB_010.PNG", "Data/{n:04}_S6_L/{n:04}_GT_SRGB_010.PNG"),
        (("Crops", "Crops"), "Crops/Canon5D2_5_160_chair_{n}_real.JPG", "Crops/Canon5D2_5_160_chair_{n}_mean.JPG"),
        (("train", "train"), "train/GOPR{n}/blur/000001.png", "train/GOPR{n}/sharp/000001.png"),
        (("*/blur", "*/sharp"), "GOPR{n}/blur/000001.png", "GOPR{n}/sharp/000001.png"),
        (("all/*_a.png", "all/*_b.png"), "all/{word}_a.png", "all/{word}_b.png"),
        (("[old]", "new"), "[old]/{word}.png", "new/{word}.png"),
    ],
)
def test_names_in_common_use_pair_up(folders, degraded, clean):
    images = [{"n": n, "word": word} for n, word in {1: "baby", 2: "box4", 10: "low tide", 12: "high tide"}.items()]
    if folders[0] == folders[1]:
        images.pop()  # In one folder, `low` and `high` would say which side an image is on.
    expected = {clean.format(**image): degraded.format(**image) for image in images}
    assert paired([*expected, *expected.values()], folders) == expected


@given(st.sets(st.integers(0, 9999), min_size=2), st.from_regex(r"[a-z]{0,6}_", fullmatch=True), st.integers(0, 99))
def test_numbered_images_pair_by_their_number_under_any_fixed_start_and_end(numbers, start, end):
    expected = {f"b/{number:04}.png": f"a/{start}{number}_q{end}.png" for number in numbers}
    assert paired([*expected, *expected.values()], ("a", "b")) == expected


def test_of_several_scales_the_one_that_fits_is_taken():
    sides = {"LR/X2/0001x2.png": 4, "LR/X4/0001x4.png": 2}
    assert paired(["HR/0001.png", *sides], ("LR", "HR"), sides=sides, scale=4) == {"HR/0001.png": "LR/X4/0001x4.png"}


def test_in_a_folder_of_clean_images_each_is_its_own_partner():
    names = ["low tide.png", "high tide.png", "a.png", "b.png"]
    assert paired(names, (".", ".")) == dict(zip(names, names, strict=True))


@pytest.mark.parametrize(
    ("names", "folders", "message"),
    [
        ("a/1_noisy.png a/1_blur.png b/1.png", [("a", "b")], "a/1_blur.png and a/1_noisy.png could each.*pattern"),
        ("a/1_lr.png b/1_gt.png b/1_hr.png", [("a", "b")], "b/1_gt.png and b/1_hr.png could each"),
        ("1_HR.png 1_LR2.png 1_LR4.png", [(".", ".")], "1_LR2.png and 1_LR4.png could each"),
        ("a/0801x4.png a/0802x4.png b/0001.png b/0002.png", [("a", "b")], "start with 0801x4 and 0001"),
        ("a/scene_1.png b/scene_2.png", [("a", "b")], "same name"),
        ("1_a.png 1_b.png", [(".", "."), (".", ".")], "Levels 0 and 1 both take all their images"),
    ],
)
def test_names_that_leave_a_doubt_are_refused_with_the_cause(names, folders, message):
    with pytest.raises(UserError, match=message):
        paired(names.split(), *folders)
