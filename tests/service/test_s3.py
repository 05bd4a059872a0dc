"""Shards, checkpoints and models on a real S3 server: seaweedfs, on loopback."""

import json
import shutil
import socket
import subprocess
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import ftn_platform as ftn
from ftn_platform import storage

pytestmark = pytest.mark.service

KEY, SECRET = "tester", "a-secret-for-tests"


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def seaweedfs(folder):
    """Yields the endpoint, which may not answer yet."""
    identity = {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.{port}" for part in ("master", "volume", "filer", "s3") for port in ("port", "port.grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        *("weed", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
        *("-s3", "-s3.config=s3.json", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0"),
        *("-master.volumeSizeLimitMB=64", "-volume.max=200", "-volume.minFreeSpace=0"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with (folder / "log").open("w") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server:
        try:
            yield f"http://127.0.0.1:{ports['s3.port']}"
        finally:
            server.kill()


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    assert shutil.which("weed"), "Put seaweedfs on the PATH, as .ci/run does."
    folder = tmp_path_factory.mktemp("seaweedfs")
    with seaweedfs(folder) as endpoint, pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN"):
            patch.delenv(name, raising=False)
        settings = {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ENDPOINT_URL_S3": endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        root = storage.locate("s3://ftn")
        storage.retrying(root, lambda: root.fs.mkdir("ftn"))
        yield root


@pytest.fixture
def bucket(s3):
    return s3 / uuid.uuid4().hex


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
