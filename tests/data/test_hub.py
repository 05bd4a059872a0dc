import json
import shutil
from pathlib import Path

import datasets
import huggingface_hub.constants
import numpy as np
import pytest

from ftn_platform.errors import UserError
from ftn_platform.images import Picture, encode

DEEP = encode(Picture(np.random.default_rng(0).integers(65536, size=(9, 9, 3), dtype=np.uint16)), ".png")


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")


def write_table(path, **columns):
    features = datasets.Features(dict.fromkeys(columns, datasets.Image()))
    rows = {name: [{"bytes": content, "path": None} for content in files] for name, files in columns.items()}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    datasets.Dataset.from_dict(rows, features).to_parquet(path)


def files(images):
    return [content for _, content in images]


def test_a_table_gives_its_files_unchanged(originals, shard):
    write_table("set/data/train-00000-of-00001.parquet", image=[DEEP, b"junk", originals["0.png"]])
    write_table("set/data/test-00000-of-00001.parquet", image=[originals["1.png"]])
    assert files(shard("hf://./set")) == [DEEP, originals["0.png"]]
    assert files(shard("hf://./set?split=test")) == [originals["1.png"]]
    with pytest.raises(UserError, match="has the splits train, test"):
        shard("hf://./set?split=validation")


def test_a_folder_of_images_gives_its_files_unchanged(folder, originals, shard):
    shutil.copytree(folder, "set/train")
    assert sorted(files(shard("hf://./set"))) == sorted(originals.values())


def test_among_several_columns_of_images_none_is_guessed(originals, shard):
    write_table("set/train.parquet", lr=[originals["0.png"]], hr=[originals["1.png"]])
    with pytest.raises(UserError, match="has the columns lr, hr"):
        shard("hf://./set")
    assert files(shard("hf://./set?column=hr")) == [originals["1.png"]]


def test_a_set_with_no_images_is_refused(shard):
    Path("set").mkdir()
    Path("set/train.csv").write_text("url\nphoto.png\n")
    with pytest.raises(UserError, match="no column of images"):
        shard("hf://./set")


def test_a_set_streams_from_a_hub_at_one_commit(web, originals, shard, python, tmp_path):
    table = web.root / f"datasets/me/photos/resolve/{web.commit}/train.parquet"
    write_table(table, image=[DEEP, originals["0.png"]])
    about = {"id": "me/photos", "sha": web.commit}
    listing = [{"type": "file", "path": table.name, "size": table.stat().st_size, "oid": "0" * 40}]
    answers = {"revision/main": about, f"revision/{web.commit}": about, f"tree/{web.commit}": listing}
    for route, answer in answers.items():
        (folder := web.root / "api/datasets/me/photos" / route).mkdir(parents=True)
        (folder / "index.json").write_text(json.dumps(answer))
    # Both libraries read their settings when they are imported.
    settings = {"HF_ENDPOINT": web.url, "HF_HOME": str(tmp_path / "hub"), "HF_TOKEN": "", "HF_HUB_OFFLINE": "0"}
    settings |= {"HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
    answer = python("-m", "ftn_platform", "shards", "hf://datasets/me/photos", "out", "--json", **settings)
    assert answer.json["images"] == 2
    assert files(shard("out")) == [DEEP, originals["0.png"]]
    assert not list(tmp_path.glob("hub/**/*.parquet"))
