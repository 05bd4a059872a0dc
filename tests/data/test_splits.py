import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ftn_platform import storage
from ftn_platform.config import Data
from ftn_platform.data import prepare_splits
from ftn_platform.errors import UserError


def prepare(**data):
    return prepare_splits(Data(**{key: str(value) for key, value in data.items()}), storage.locate("cache"))


def test_a_training_image_under_another_name_and_format_in_the_test_set_stops_the_run(photos):
    shutil.copytree(photos / "test", "test")
    Image.open(photos / "train" / "2.png").save("test/renamed.bmp")
    with pytest.raises(UserError, match=r"data.train and data.test share 1 image \(renamed.bmp\)"):
        prepare(train=photos / "train", validation=photos / "validation", test="test")


def test_without_validation_images_some_are_held_out(photos):
    splits = prepare(train=photos / "train")
    assert (len(splits.train), len(splits.validation)) == (5, 1)


def test_images_smaller_than_the_patch_are_left_out_of_training(photos, cli, tiny):
    splits = prepare(train=photos / "train", validation=photos / "validation", patch=50)
    assert sorted(entry.name for entry in splits.train.entries) == ["2.png", "3.png", "4.png", "5.png"]
    answer = cli("train", "quickstart", *tiny, "data.patch=50", "data.pool=1")
    assert "smaller than the 50-pixel patch: 2 images (0.png, 1.png)" in answer.err
    with pytest.raises(UserError, match=r"Lower data\.patch"):
        prepare(train=photos / "train", patch=60)


def test_the_sample_photos_are_three_separate_sets():
    splits = prepare(train="sample:train", validation="sample:validation", test="sample:test")
    assert min(map(len, splits.named().values())) >= 2


def test_a_test_image_from_another_jpeg_decoder_stops_the_run(photos, folder):
    Image.open(photos / "test" / "0.png").save(folder / "seen.jpg", quality=90)
    # Colour is stored at half size, and decoders enlarge it in different ways.
    jpeg = Image.open(folder / "seen.jpg")
    jpeg.draft("YCbCr", jpeg.size)
    luma, *chroma = jpeg.split()
    blocky = [channel.reduce(2).resize(jpeg.size, Image.NEAREST) for channel in chroma]
    theirs = Image.merge("YCbCr", [luma, *blocky]).convert("RGB")
    assert np.mean(np.asarray(theirs) != np.asarray(Image.open(folder / "seen.jpg"))) > 0.3
    Path("test").mkdir()
    theirs.save("test/published.png")
    with pytest.raises(UserError, match=r"data.train and data.test share 1 image \(published.png\)"):
        prepare(train=folder, test="test")


def test_images_that_only_look_alike_from_afar_are_not_copies():
    random = np.random.default_rng(0)
    for index, split in enumerate(("train", "validation", "test")):
        Path(split).mkdir()
        page = np.full((96, 96), 255, np.uint8)
        page[40, 40 + index] = 0
        wall = (128 + random.normal(size=(96, 96))).astype(np.uint8)
        for name, pixels in {"page": page, "wall": wall, "flat": np.full_like(page, 60 + index)}.items():
            Image.fromarray(pixels).save(f"{split}/{name}.png")
    assert list(map(len, prepare(train="train", validation="validation", test="test").named().values())) == [3, 3, 3]


def test_no_copy_of_a_held_out_image_stays_in_training(folder):
    for path in list(folder.iterdir()):
        Image.open(path).save(path.with_suffix(".jpg"), quality=100)
    splits = prepare(train=folder)
    (held,) = {Path(entry.name).stem for entry in splits.validation.entries}
    assert (len(splits.train), len(splits.validation)) == (10, 2)
    assert held not in {Path(entry.name).stem for entry in splits.train.entries}


def test_the_berkeley_photos_are_told_apart(reference_data):
    splits = prepare(train=reference_data / "bsd-val32", test=reference_data / "cbsd68")
    assert (len(splits.train), len(splits.validation), len(splits.test)) == (29, 3, 68)


@pytest.mark.parametrize("grain", [0, 2])
def test_a_blank_page_in_every_split_does_not_stop_the_run(photos, grain):
    page = np.random.default_rng(0).normal(240, grain, (64, 64)).astype(np.uint8)
    for split in ("train", "validation", "test"):
        Image.fromarray(page).save(shutil.copytree(photos / split, Path(split)) / "blank.png")
    assert list(map(len, prepare(train="train", validation="validation", test="test").named().values())) == [7, 3, 3]


def test_one_set_of_dark_frames_in_two_splits_stops_the_run():
    Path("dark").mkdir()
    for index in range(3):
        Image.fromarray(np.random.default_rng(index).integers(6, size=(64, 64), dtype=np.uint8)).save(
            f"dark/{index}.png"
        )
    with pytest.raises(UserError, match="share 3 images"):
        prepare(train="dark", validation="dark")
