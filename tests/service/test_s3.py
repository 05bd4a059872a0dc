"""Shards, checkpoints and models on a real S3 server: seaweedfs, on loopback."""

import os
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import ftn_platform as ftn
from ftn_platform import storage
from ftn_platform.metrics.weights import Weights, share_weights, shared_folder
from ftn_platform.workflow import leases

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


LEASING = """
import sys, time
from pathlib import Path
from ftn_platform import storage
from ftn_platform.workflow import leases
leases.HEARTBEAT_SECONDS = 0.3
with leases.Leases(storage.locate(sys.argv[1])) as own:
    print("ready", file=sys.stderr)
    while not own.acquire("job"):
        print("waiting", file=sys.stderr)
        time.sleep(0.1)
    print("acquired", file=sys.stderr)
    while own.holds("job") and not Path("release").exists():
        time.sleep(0.1)
    print("released" if own.holds("job") else "lost", file=sys.stderr)
"""


def test_machines_that_share_only_a_bucket_take_turns_and_one_takes_over_from_a_stopped_owner(bucket):
    def machine(name):
        return Process([sys.executable, "-c", LEASING, bucket], name, os.environ | {"FTN_HOME": "."})

    with machine("first") as first:
        first.says("acquired")
        with machine("second") as second, machine("third") as third:
            for other in (second, third):
                other.says("waiting", times=50)
            first.popen.send_signal(signal.SIGSTOP)
            winner = second.until(lambda: next((each for each in (second, third) if "acquired" in each.err), None))
            loser = third if winner is second else second
            first.popen.send_signal(signal.SIGCONT)
            assert "lost" in first.ends().err
            loser.says("waiting", times=loser.err.count("waiting") + 50)
            assert "lost" not in winner.err
            Path("second" if winner is second else "third", "release").touch()
            assert "released" in winner.ends().err
            loser.says("acquired")


def test_two_disks_with_one_host_name_and_path_are_two_workspaces(bucket, workspace):
    with leases.Leases(bucket) as first:
        assert first.acquire("job")
        shutil.rmtree(workspace)
        with leases.Leases(bucket) as second:
            assert not second.acquire("job")


def test_of_many_that_find_the_owner_dead_at_once_exactly_one_takes_over(bucket):
    dead = {"workspace": "elsewhere", "pulse": "stopped"}
    storage.write_document(bucket / "claims" / "job.json", leases.FORMAT, dead)
    sweeps, start = [leases._BucketLeases(bucket / "claims") for _ in range(8)], threading.Barrier(8)

    def take(sweep):
        sweep._has_expired = lambda owner: owner == dead and start.wait() >= 0
        return sweep.acquire("job")

    with ThreadPoolExecutor(8) as threads:
        assert sum(threads.map(take, sweeps)) == 1
    for sweep in sweeps:
        sweep.close()
    assert not bucket.fs.find((bucket / "claims").path)
