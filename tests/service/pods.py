"""The pods of a rendered overlay, run as processes on loopback. Only addresses and mount points are changed."""

import os
import re
import subprocess
from pathlib import Path

from ruamel.yaml import YAML

from .processes import Process

OVERLAYS = Path(__file__).parents[2] / "k8s" / "overlays"
SECRETS = {
    "postgres": {"password": "secret/of:postgres@"},
    "mlflow-admin": {"password": "secret-of-the-admin", "secret-key": "secret-of-flask"},
    "mlflow-sweeps": {"password": "secret-of-the-sweeps"},
    "mlflow-service": {"password": "secret-of-the-service"},
    "s3": {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "secret-of-the-bucket"},
    "serve": {"token": "secret-of-the-dial"},
}
_INHERITED = ("PYTHONPATH", "LANG", "LD_LIBRARY_PATH", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_CLOSED = {"AWS_EC2_METADATA_DISABLED": "true", "HF_HUB_OFFLINE": "1"}


def render(overlay):
    return subprocess.run(
        ["kubectl", "kustomize", OVERLAYS / overlay], capture_output=True, text=True, check=True
    ).stdout


def objects(text):
    return {(each["kind"], each["metadata"]["name"]): each for each in YAML(typ="safe").load_all(text)}


def templates(node):
    """Every pod template in a manifest."""
    if isinstance(node, dict) and "containers" in node.get("spec", ()):
        yield node
    elif isinstance(node, dict | list):
        for inner in node.values() if isinstance(node, dict) else node:
            yield from templates(inner)


class Pods:
    def __init__(self, overlay):
        self.objects = objects(render(overlay))
        self.ports = {"mlflow": 1, "s3": 1}
        """Where each Service is. Nothing listens on port 1."""

    def template(self, kind, name):
        return self.objects[kind, name]["spec"]["template"]

    def environment(self, template):
        (container,) = template["spec"]["containers"]
        values = {}
        for source in container.get("envFrom", ()):
            secret = source.get("secretRef")
            values |= SECRETS[secret["name"]] if secret else self._settings(source["configMapRef"]["name"])
        for entry in container.get("env", ()):
            source = entry.get("valueFrom", {})
            if secret := source.get("secretKeyRef"):
                values[entry["name"]] = SECRETS[secret["name"]][secret["key"]]
            elif "annotations" in str(source) or not source:
                values[entry["name"]] = _annotation(template, source) if source else entry["value"]
        return {name: self._addressed(value) for name, value in values.items()} | _CLOSED

    def start(self, template, folder, command=None, extra=(), **more):
        """The pod has `folder` as its home and working directory, with its volumes below it."""
        (container,) = template["spec"]["containers"]
        mounts = self._mount(template, folder)

        def here(text):
            text = re.sub(r"(?:^|(?<==))(/\w+(?:/\w+)?)", lambda path: str(mounts.get(path[1], path[1])), str(text))
            return text.replace("0.0.0.0", "127.0.0.1")

        environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        environment |= {name: here(value) for name, value in self.environment(template).items()}
        command = [*map(here, command or container["command"]), *extra]
        return Process(command, folder, environment | {"HOME": str(folder), **more})

    def _settings(self, name):
        return self.objects["ConfigMap", name]["data"]

    def _addressed(self, value):
        return re.sub(r"^http://(mlflow|s3):\d+", lambda url: f"http://127.0.0.1:{self.ports[url[1]]}", value)

    def _mount(self, template, folder):
        volumes = {volume["name"]: volume for volume in template["spec"].get("volumes", ())}
        mounts = {}
        for mount in template["spec"]["containers"][0]["volumeMounts"]:
            volume, place = volumes.get(mount["name"], {}), folder / mount["name"]
            items = volume.get("downwardAPI", {}).get("items", ())
            files = {item["path"]: _annotation(template, item) for item in items}
            files |= self._settings(volume["configMap"]["name"]) if "configMap" in volume else {}
            place.mkdir(parents=True, exist_ok=True)
            for name, text in files.items():
                (place / name).write_text(text)
            mounts[mount["mountPath"]] = place
        return mounts


def _annotation(template, source):
    return template["metadata"]["annotations"][source["fieldRef"]["fieldPath"].split("'")[1]]
