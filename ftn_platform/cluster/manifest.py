"""The RayJob of a sweep, made from the one in `k8s/base`."""

import json
import re
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from ftn_platform import storage
from ftn_platform.cluster.portable import as_files
from ftn_platform.cluster.sizing import Size
from ftn_platform.config import Sweep
from ftn_platform.errors import UserError
from ftn_platform.metrics.weights import shared_folder

Manifest = dict[str, Any]

# A wheel holds the file in this package; a checkout has it in k8s.
_PACKAGED = Path(__file__).with_name("rayjob.yaml")
_TEMPLATE = _PACKAGED if _PACKAGED.exists() else Path(__file__).parents[2] / "k8s" / "base" / "rayjob.yaml"
_MAX_ANNOTATION_BYTES = 250_000
# KubeRay allows 47 characters, and a kind, a fingerprint and a count follow.
_MAX_STEM = 27
_CHECK_SECONDS = 1800  # Most of it is for getting nodes and pulling the image.


@dataclass(frozen=True)
class Placement:
    image: str | None
    namespace: str
    service_account: str
    queue: str | None
    node_selector: dict[str, str]
    head_node_selector: dict[str, str]
    tolerations: list[dict[str, str]]


def ray_job(sweep: Sweep, size: Size, placement: Placement, check: bool) -> Manifest:
    """No text of `sweep` gets into a command or an environment value, where it could be expanded."""
    job = json.loads(json.dumps(YAML(typ="safe", pure=True).load(_TEMPLATE)))  # This copies what anchors share.
    spec, files = job["spec"], as_files(sweep)
    if sum(map(len, files)) > _MAX_ANNOTATION_BYTES:
        raise UserError(f"{len(sweep.variants)} variants do not fit in one RayJob. Submit them as several sweeps.")
    stem = re.sub(r"^[^a-z]+", "", re.sub(r"[^a-z0-9]+", "-", sweep.name.lower()))[:_MAX_STEM].rstrip("-") or "sweep"
    name = f"{stem}{'-check' * check}-{storage.fingerprint(files)[:8]}"
    job["metadata"] = {"name": name, "namespace": placement.namespace, "annotations": {"ftn-platform/name": sweep.name}}
    if placement.queue:
        job["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": placement.queue}
    spec["suspend"] = bool(placement.queue)
    if check:
        spec |= {"entrypoint": spec["entrypoint"].replace("ftn sweep", "ftn check"), "backoffLimit": 0}
        spec["activeDeadlineSeconds"] = _CHECK_SECONDS

    cluster = spec["rayClusterSpec"]
    head, (group,) = cluster["headGroupSpec"]["template"], cluster["workerGroupSpecs"]
    root = storage.locate(str(next(iter(sweep.variants.values())).storage))
    head["metadata"]["annotations"] |= {
        "ftn-platform/weights": str(shared_folder(root)),
        "ftn-platform/pipeline": files[0],
        "ftn-platform/sweep": files[1],
    }
    _size_workers(group, size)
    if placement.queue or check:  # Kueue admits a fixed number of pods.
        cluster["enableInTreeAutoscaling"] = False
        del cluster["autoscalerOptions"]
        group |= dict.fromkeys(("replicas", "minReplicas"), size.pods)
    group["template"]["spec"]["tolerations"] += placement.tolerations

    head["spec"]["serviceAccountName"] = group["template"]["spec"]["serviceAccountName"] = placement.service_account
    for template in (spec["submitterPodTemplate"], head, group["template"]):
        pod = template["spec"]
        container = pod["containers"][0]
        container["image"] = placement.image or f"{container['image']}:{version('ftn-platform')}"
        if selector := placement.node_selector if template is group["template"] else placement.head_node_selector:
            pod["nodeSelector"] = selector
    return job


def _size_workers(group: Manifest, size: Size) -> None:
    # The autoscaler adds a pod when a job asks for one, so no GPU idles while the head prepares the data.
    group |= {"replicas": 0, "minReplicas": 0, "maxReplicas": size.pods}
    pod = group["template"]["spec"]
    resources = pod["containers"][0]["resources"]
    for amounts in resources.values():
        amounts.update(cpu=str(size.cpus), memory=f"{size.memory}Gi")
    limits = resources["limits"]
    if size.gpus:
        limits["nvidia.com/gpu"] = str(size.gpus)
    else:
        del limits["nvidia.com/gpu"]
        pod["tolerations"] = [each for each in pod["tolerations"] if each["key"] != "nvidia.com/gpu"]
    pod["volumes"][0]["emptyDir"]["sizeLimit"] = f"{1 + size.gpus}Gi"
