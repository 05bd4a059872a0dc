"""The hold-out keeps similar images together."""

from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ftn_platform import storage
from ftn_platform.config import Data
from ftn_platform.data import prepare_splits
from ftn_platform.errors import UserError

PHOTOS = ("astronaut.png", "coffee.png", "motorcycle_left.png", "ihc.png", "chelsea.png", "camera.png", "coins.png")


@pytest.fixture(scope="module")
def scenes():
    return [np.asarray(Image.open(files("skimage") / "data" / name).convert("L"))[60:, 80:] for name in PHOTOS]


def save(name, pixels):
    Path("set", name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.clip(pixels, 0, 255).astype(np.uint8)).save(Path("set", name))


def split(train="set"):
    splits = prepare_splits(Data(train=train, patch=16), storage.locate("cache"))
    return [{entry.name for entry in images.entries} for images in (splits.train, splits.validation)]


def write_clips(scenes, pattern, speed, frames):
    """Returns each file's scene."""
    random, origins = np.random.default_rng(0), {}
    for clip, scene in enumerate(scenes):
        for frame in range(frames):
            name = pattern.format(clip=clip, frame=frame, count=clip * frames + frame, hash=random.integers(2**32))
            save(name, scene[:96, frame * speed :][:, :128] + random.normal(0, 0.7, (96, 128)))
            origins[name] = clip
    return origins


@pytest.mark.parametrize(
    ("pattern", "speed"),
    [("{clip}/{frame:04}.png", 0), ("{clip}/{frame:04}.png", 4), ("frame_{count}.png", 1), ("{hash:x}z.png", 1)],
)
def test_one_of_five_clips_is_held_out_whole_and_the_rest_is_trained_on(scenes, pattern, speed):
    origins = write_clips(scenes[:5], pattern, speed, 40)
    for name, scene in zip(("a.png", "b.png"), scenes[5:], strict=True):
        save(name, scene[:96, :128])
        origins[name] = name
    train, validation = split()
    assert train | validation == origins.keys()
    assert len(train) >= 160
    assert not {origins[name] for name in train} & {origins[name] for name in validation}


@pytest.mark.parametrize(
    ("pattern", "step"),
    [
        ("{photo:04}_s{count:03}.png", 70),
        ("p{photo}_tile_{y}_{x}.png", 70),
        ("{photo}_{count}.png", 32),
        ("{photo}_x{x}_y{y}.png", 32),
        ("{photo}/{count}.png", 64),
    ],
)
def test_the_crops_of_a_photo_stay_together(scenes, pattern, step):
    origins = {}
    for photo, scene in enumerate(scenes):
        for count in range(12):
            y, x = (step * index for index in divmod(count, 4))
            save(name := pattern.format(photo=photo, count=count, x=x, y=y), scene[y : y + 64, x : x + 64])
            origins[name] = photo
    train, validation = split()
    assert (len(train), len(validation), len({origins[name] for name in validation})) == (72, 12, 1)


def test_a_single_still_shot_asks_for_validation_images(scenes):
    write_clips(scenes[:1], "{frame}.png", 0, 12)
    with pytest.raises(UserError, match=r"12 images of one scene.*Set data\.validation"):
        split()


@pytest.mark.parametrize(
    ("count", "pattern"), [(2, "{0}.png"), (171, "IMG_{0:04}.png"), (39, "{1}/{0}.png"), (20, "cat_{1}_{0}.png")]
)
def test_of_unrelated_images_those_with_the_first_digests_are_held_out(count, pattern):
    """Stored jobs are keyed by this choice."""
    random = np.random.default_rng(count)
    for index in range(count):
        save(pattern.format(index, index % 3), random.integers(256, size=(32, 32)))
    splits = prepare_splits(Data(train="set", patch=16), storage.locate("cache"))
    train, validation = (sorted(entry.digest for entry in each.entries) for each in (splits.train, splits.validation))
    assert (len(validation), len(train + validation)) == (min(max(count // 10, 1), 16), count)
    assert validation[-1] < train[0]


def test_no_two_berkeley_photos_are_held_out_as_similar(reference_data):
    splits = prepare_splits(Data(train=str(reference_data / "cbsd68")), storage.locate("cache"))
    digests = sorted(entry.digest for images in splits.named().values() for entry in images.entries)
    assert sorted(entry.digest for entry in splits.validation.entries) == digests[:6]


def test_a_run_says_what_it_trains_on(scenes, cli, tiny):
    write_clips(scenes[:5], "{clip}/{frame}.png", 0, 4)
    answer = cli("train", "quickstart", *tiny, "data.train=set", "data.validation=null", "data.pool=1")
    said = " ".join(answer.err.split())
    assert "Training on 16 images" in said
    assert "Validating on 4 images" in said
