"""The commands that prepare data and train."""

import argparse
import os
import re
from pathlib import Path

from ftn_platform.cli.arguments.values import DATA, Command, add_overrides

_SWEEP = "a YAML file, or a shipped sweep such as quickstart"


def declare(command: Command) -> None:
    sweep = command("sweep", "Train a base and its adaptations on Ray, then rank and register them.")
    sweep.add_argument("sweep", metavar="SWEEP", help=_SWEEP)
    add_overrides(sweep, "data.train=photos")

    train = command("train", "Train one base and one adaptation, without Ray.")
    train.add_argument("pipeline", metavar="PIPELINE", help="a YAML file, or a shipped pipeline such as quickstart")
    add_overrides(train, "method.groups=4")
    train.add_argument("--untracked", action="store_true", help="do without MLflow; the model is a folder")

    shards = command("shards", "Write images as webdataset shards with a manifest.")
    shards.add_argument("source", metavar="SOURCE", help=DATA)
    shards.add_argument("out", metavar="OUT", help="a new or empty folder")

    check = command("check", "Try what a sweep needs of a Ray cluster, storage and MLflow, without training.")
    check.add_argument("sweep", metavar="SWEEP", help=_SWEEP)
    add_overrides(check, "resources.workers=2")

    install = command("install", "Set up MLflow and the model service on Kubernetes. It is safe to repeat.")
    install.add_argument("overlay", metavar="OVERLAY", type=Path, help="a folder such as k8s/overlays/cpu")
    install.add_argument("--context", help="of your kubeconfig (default: the current one)")
    install.add_argument("--s3-keys", action="store_true", help="give the pods the AWS keys in your environment")
    install.add_argument("--timeout", type=_count, default=900, metavar="SECONDS", help="(default: %(default)s)")

    _declare_submit(command("submit", "Run a sweep on Kubernetes, as a KubeRay RayJob."))


def _declare_submit(submit: argparse.ArgumentParser) -> None:
    submit.add_argument("sweep", metavar="SWEEP", help=_SWEEP)
    add_overrides(submit, "storage=s3://BUCKET/sweeps")
    submit.add_argument("--check", action="store_true", help="only try the GPUs, storage, MLflow and weights")
    mode = submit.add_mutually_exclusive_group()
    mode.add_argument("--dry-run", action="store_true", help="print the manifest, and create nothing")
    mode.add_argument("--follow", action="store_true", help="show the job's log, and exit as it does")

    where = submit.add_argument_group("where it runs")
    where.add_argument("--image", default=os.environ.get("FTN_IMAGE"), help="the training image (default: $FTN_IMAGE)")
    where.add_argument("--context", help="of your kubeconfig (default: the current one)")
    where.add_argument("-n", "--namespace", default="ftn", type=_name, help="(default: %(default)s)")
    where.add_argument("--service-account", default="ftn", type=_name, help="(default: %(default)s)")
    where.add_argument("--queue", type=_name, help="a LocalQueue of Kueue")
    for flag, pods in (("--node-selector", "the workers"), ("--head-node-selector", "the head, which needs no GPU")):
        where.add_argument(flag, action="append", default=[], type=_label, metavar="KEY=VALUE", help=f"for {pods}")
    where.add_argument(
        "--toleration",
        action="append",
        default=[],
        type=_toleration,
        metavar="KEY[=VALUE][:EFFECT]",
        help="a taint that the workers accept",
    )

    size = submit.add_argument_group("its size")
    size.add_argument("--parallel", type=_count, default=4, help="the most jobs at once (default: %(default)s)")
    size.add_argument("--gpus-per-pod", type=_count, default=1, help="(default: %(default)s)")
    size.add_argument("--memory", type=_count, metavar="GIB", help="of each worker pod (default: from data.pool)")


def _name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a Kubernetes name of small letters, digits and hyphens")
    return text


def _label(text: str) -> tuple[str, str]:
    if not (parts := re.fullmatch(r"([\w./-]+)=([\w.-]*)", text, re.ASCII)):
        raise argparse.ArgumentTypeError(f"'{text}' is not a label such as pool=gpu")
    return parts[1], parts[2]


def _toleration(text: str) -> dict[str, str]:
    pattern = r"(?P<key>[\w./-]+)(=(?P<value>[\w.-]*))?(:(?P<effect>NoSchedule|PreferNoSchedule|NoExecute))?"
    if not (parts := re.fullmatch(pattern, text, re.ASCII)):
        raise argparse.ArgumentTypeError(f"'{text}' is not a taint such as spot=true:NoSchedule")
    given = {name: value for name, value in parts.groupdict().items() if value is not None}
    return given | {"operator": "Equal" if "value" in given else "Exists"}


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 1 up")
    return int(text)
