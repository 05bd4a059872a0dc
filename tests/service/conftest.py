"""The servers of the `cpu` overlay, on loopback. Each lives as long as the module that uses it."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest
import s3fs

from ftn_platform import storage
from ftn_platform.cluster.installation import SET_USERS

from .pods import SECRETS, Pods
from .processes import Link, Process, answers, free_port


@pytest.fixture(scope="module")
def pods():
    assert all(map(shutil.which, ("kubectl", "weed"))), "Put kubectl and seaweedfs on the PATH, as .ci/run does."
    return Pods("cpu")


@pytest.fixture(scope="module")
def s3_link(pods, tmp_path_factory):
    """What the pods reach S3 through. This process goes round it."""
    names = [f"{part}.{port}" for part in ("master", "volume", "filer", "s3") for port in ("port", "port.grpc")]
    ports = {name: free_port() for name in names}
    options = [f"-{name}={port}" for name, port in ports.items()]
    options += ["-volume.minFreeSpace=0", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    template, endpoint = pods.template("StatefulSet", "s3"), f"http://127.0.0.1:{ports['s3.port']}"
    link = Link(ports["s3.port"])
    with (
        pods.start(template, tmp_path_factory.mktemp("s3"), extra=options) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        server.until(lambda: answers(endpoint + template["spec"]["containers"][0]["readinessProbe"]["httpGet"]["path"]))
        for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
            patch.delenv(name, raising=False)
        for name, value in (pods.environment(template) | {"AWS_ENDPOINT_URL": endpoint}).items():
            if name.startswith("AWS_"):
                patch.setenv(name, value)
        link.up()
        pods.ports["s3"] = link.port
        yield link
        link.down()


@pytest.fixture(scope="module")
def s3(s3_link):
    s3fs.S3FileSystem.clear_instance_cache()  # An earlier module's client would go to that module's server.
    root = storage.locate("s3://ftn")
    storage.write_atomically(root / "first", b"This server makes a bucket when it is first written to.")
    return root


@pytest.fixture
def bucket(s3):
    return s3 / uuid.uuid4().hex


@pytest.fixture(scope="module")
def postgres(pods):
    """Its port. Debian's build is set up as the image sets itself up from the pod's environment."""
    given, port = pods.environment(pods.template("StatefulSet", "postgres")), free_port()
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        Path(folder, "password").write_text(given["POSTGRES_PASSWORD"])
        Path(folder, "password").chmod(0o644)
        login = [f"--username={given['POSTGRES_USER']}"]
        setup = [
            programs / "initdb",
            "data",
            *login,
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--no-sync",
            "-EUTF8",
        ]
        Process(setup, folder, user=user).ends()
        serve = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]
        with Process(serve, folder, user=user) as server:
            create = [programs / "createdb", "--host=127.0.0.1", f"--port={port}", *login, given["POSTGRES_DB"]]
            environment = {"PGPASSWORD": given["POSTGRES_PASSWORD"]}
            server.until(lambda: subprocess.run(create, env=environment, capture_output=True).returncode == 0, 0.5)
            yield port


class MlflowServer:
    def __init__(self, pods, postgres, folder):
        self._pods, self._postgres, self._folder = pods, postgres, folder
        self.port = pods.ports["mlflow"] = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        template = self._pods.template("Deployment", "mlflow")
        database = {"PGHOST": "127.0.0.1", "PGPORT": str(self._postgres)}
        self.process = self._pods.start(template, self._folder, extra=[f"--port={self.port}"], **database)
        health = template["spec"]["containers"][0]["readinessProbe"]["httpGet"]["path"]
        self.process.until(lambda: answers(self.url + health), 0.5)


@pytest.fixture(scope="module")
def mlflow_server(pods, postgres, s3, tmp_path_factory):
    """With the two users that `ftn install` makes."""
    server = MlflowServer(pods, postgres, tmp_path_factory.mktemp("mlflow"))
    try:
        server.start()
        admin = {"MLFLOW_AUTH_ADMIN_PASSWORD": SECRETS["mlflow-admin"]["password"]}
        users = {user: SECRETS[f"mlflow-{user}"]["password"] for user in ("sweeps", "service")}
        for passwords in (users | {"service": "one-that-is-replaced"}, users):
            command = [sys.executable, "-c", SET_USERS, server.url]
            subprocess.run(command, input=json.dumps(passwords), text=True, env=admin, check=True)
        yield server
    finally:
        server.process.kill()
