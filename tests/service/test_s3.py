"""Shards, checkpoints and models on a real S3 server: seaweedfs, on loopback."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import ftn_platform as ftn
from ftn_platform import storage
from ftn_platform.metrics.weights import Weights, share_weights, shared_folder

from .processes import Process

pytestmark = pytest.mark.service


def upload(folder, target):
    for path in Path(folder).iterdir():
        storage.write_atomically(target / path.name, path.read_bytes())


def weights(model):
    return ftn.load(model["folder"]).state_dict()


def test_streaming_from_a_bucket_trains_the_weights_that_a_disk_does(cli, tiny, photos, bucket, workspace, monkeypatch):
    assert cli("shards", photos / "train", bucket / "train", "--json").json["images"] == 6
    monkeypatch.setenv("FTN_CACHE_SIZE", "16kB")
    command = ("train", "quickstart", *tiny, "data.pool=20kB", "--untracked", "--json")
    (local,) = cli(*command).json["models"]
    (remote,) = cli(*command, f"data.train={bucket / 'train'}", f"storage={bucket / 'state'}").json["models"]
    assert remote["folder"].startswith("s3://")
    torch.testing.assert_close(weights(remote), weights(local), rtol=0, atol=0)
    assert 0 < sum(file.stat().st_size for file in (workspace / "cache").iterdir()) <= 16_000
    assert cli(*command, f"storage={bucket / 'state'}").err.count("reused") == 2


def test_a_sweep_keeps_its_state_in_a_bucket(python, tiny, bucket):
    Path("two.yaml").write_text("pipeline: quickstart\nsearch: {method.groups: [1, 4]}")
    answer = python("-m", "ftn_platform", "sweep", "two.yaml", *tiny, f"storage={bucket}", "--json")
    assert len(answer.json["models"]) == 2
    for model in answer.json["models"]:
        assert model["folder"].startswith(str(bucket))
        torch.testing.assert_close(ftn.load(model["uri"]).state_dict(), weights(model))


def test_images_and_archives_in_a_bucket_are_sources(cli, photos, bucket, shard):
    shutil.copytree(photos / "train", "photos")
    Path("photos/0.png").rename("photos/照片 #1?.png")
    upload("photos", bucket / "loose")
    assert shard(bucket / "loose").fingerprint == shard("photos").fingerprint
    for index, split in enumerate(("validation", "test")):
        shutil.make_archive(f"tars/part-{index}", "tar", photos / split)
    upload("tars", bucket / "tars")
    assert list(shard(bucket / "tars")) == list(shard(f"{bucket}/tars/part-{{0..1}}.tar")) == list(shard("tars"))
    presigned = bucket.fs.url((bucket / "tars/part-0.tar").path)
    assert shard(presigned).fingerprint == shard("tars/part-0.tar").fingerprint


def test_apply_reads_and_writes_a_bucket(cli, dial, photos, bucket):
    dial.save("dial")
    upload(photos / "test", bucket / "in")
    assert cli("apply", "dial", bucket / "in", "-o", bucket / "out", "--alpha", "1").status == 0
    assert cli("apply", "dial", photos / "test", "-o", "out", "--alpha", "1").status == 0
    with (bucket / "out/1.png").open("rb") as file:
        np.testing.assert_array_equal(Image.open(file), Image.open("out/1.png"))
    assert "overwrite an input" in cli("apply", "dial", bucket / "in", "-o", bucket / "in", "--alpha", "1").err
    inside = ("apply", "dial", bucket / "in", "-o", f"{bucket}/in/out/", "--alpha", "1", "--json")
    outputs = cli(*inside).json["outputs"]
    assert "exists" in cli(*inside).err
    assert cli(*inside, "--skip-existing").json["skipped"] == outputs


def test_a_truncated_shard_in_a_bucket_is_refused(cli, tiny, photos, bucket):
    cli("shards", photos / "train", bucket)
    storage.write_atomically(bucket / "ftn-000000.tar", (bucket / "ftn-000000.tar").read_bytes()[:9000])
    answer = cli("train", "quickstart", *tiny, f"data.train={bucket}")
    assert answer.status == 2
    assert "ftn-000000.tar is missing or damaged" in answer.err


def test_a_wrong_secret_and_a_missing_bucket_get_a_message(python, cli, photos, bucket):
    answer = python("-m", "ftn_platform", "shards", photos / "train", bucket, AWS_SECRET_ACCESS_KEY="wrong-secret")
    assert (answer.status, len(answer.err.splitlines())) == (2, 1)
    assert "credentials" in answer.err
    assert "wrong-secret" not in answer.err
    assert "does not exist" in cli("shards", "s3://no-such-bucket/set", "out").err


def test_weights_reach_a_machine_with_no_internet_through_the_bucket(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr("ftn_platform.metrics.weights._used", set())
    published = Weights("tiny.safetensors", "no/repository", "no file")
    Path(published.name).write_bytes(b"weights")
    monkeypatch.setenv("FTN_WEIGHTS", str(tmp_path))
    published.path()
    share_weights(bucket)

    monkeypatch.setenv("HOME", str(tmp_path / "pod"))
    monkeypatch.setenv("FTN_WEIGHTS", str(shared_folder(bucket)))
    assert published.path().is_relative_to(tmp_path / "pod")
    assert published.path().read_bytes() == b"weights"


CLAIMING = """
import logging, sys, time
from pathlib import Path
from ftn_platform import storage
from ftn_platform.workflow import claims
logging.basicConfig(level="INFO")
claims.PULSE_SECONDS = float(sys.argv[2])
with claims.claim([storage.locate(sys.argv[1]) / job for job in "ab"]):
    print("claimed", file=sys.stderr)
    while not Path("release").exists():
        time.sleep(0.1)
"""


def test_machines_that_share_only_a_bucket_take_turns_and_outlive_a_dead_holder(bucket):
    def machine(name, pulse):
        return Process([sys.executable, "-c", CLAIMING, bucket, pulse], name, os.environ | {"FTN_HOME": "."})

    with machine("first", 0.2) as first:
        first.says("claimed")
        with machine("second", 2) as second:
            second.says("Waiting for another sweep")
            assert "claimed" not in second.err
            Path("first/release").touch()
            first.ends()
            second.says("claimed")
    Path("third").mkdir()
    Path("third/release").touch()
    with machine("third", 0.2) as third:
        assert third.ends().err.count("Waiting for another sweep") == 1
