import shutil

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


def test_images_smaller_than_the_patch_are_left_out_of_training(photos):
    splits = prepare(train=photos / "train", validation=photos / "validation", patch=50)
    assert sorted(entry.name for entry in splits.train.entries) == ["2.png", "3.png", "4.png", "5.png"]
    with pytest.raises(UserError, match=r"Lower data\.patch"):
        prepare(train=photos / "train", patch=60)


def test_the_sample_photos_are_three_separate_sets():
    splits = prepare(train="sample:train", validation="sample:validation", test="sample:test")
    assert min(map(len, splits.named().values())) >= 2
