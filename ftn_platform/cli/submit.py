"""`ftn submit`"""

import logging
import shlex
from argparse import Namespace
from dataclasses import asdict, replace

from ftn_platform import storage
from ftn_platform.cli.reply import Reply
from ftn_platform.config import load_sweep, parse_overrides
from ftn_platform.errors import UserError

log = logging.getLogger(__name__)


class _Verbatim(Reply):
    """For a program to read, so no line is wrapped."""

    def show(self) -> None:
        print(*self.parts, end="")


def run(arguments: Namespace) -> Reply:
    given = load_sweep(arguments.sweep, parse_overrides(arguments.overrides))

    from ftn_platform.cluster.manifest import Placement, ray_job
    from ftn_platform.cluster.portable import portable
    from ftn_platform.cluster.sizing import size_for
    from ftn_platform.cluster.yaml_writer import to_yaml

    sweep = portable(given)
    pipelines = list(sweep.variants.values())
    size = size_for(pipelines, 1 if arguments.check else arguments.parallel, arguments.gpus_per_pod)
    size = replace(size, memory=arguments.memory or size.memory)
    placement = Placement(
        image=arguments.image,
        namespace=arguments.namespace,
        service_account=arguments.service_account,
        queue=arguments.queue,
        node_selector=dict(arguments.node_selector),
        head_node_selector=dict(arguments.head_node_selector),
        tolerations=arguments.toleration,
    )
    job = ray_job(sweep, size, placement, arguments.check)
    if not arguments.image:
        log.warning("Neither --image nor FTN_IMAGE is set, so the nodes must hold the image that `make images` built.")
    if arguments.dry_run:
        return _Verbatim(job, [to_yaml(job)])

    from ftn_platform.cluster.rayjobs import RayJobs

    jobs = RayJobs(arguments.context, arguments.namespace)
    _share_weights(str(pipelines[0].storage))
    name, created = jobs.create(job)
    if created:
        log.info(
            "Created %s, with up to %d worker pod(s) of %d GPU, %d CPU and %d GiB.",
            name,
            size.pods,
            size.gpus,
            size.cpus,
            size.memory,
        )
    else:
        log.info("This sweep is under way as %s, which is left as it is.", name)
    context = ["--context", arguments.context] if arguments.context else []
    kubectl = shlex.join(["kubectl", *context, "-n", arguments.namespace])
    document = {"name": name, "namespace": arguments.namespace, "created": created, **asdict(size)}
    commands = [
        f"Status: {kubectl} get rayjob {name}",
        f"Log:    {kubectl} logs -f job/{name}",
        f"Cancel: {kubectl} delete rayjob {name}",
    ]
    if not (arguments.follow or arguments.check):
        return Reply(document, commands)
    log.info("%s\nCtrl-C stops following, and leaves the job running.", "\n".join(commands))
    state = jobs.follow(name, lambda line: log.info("%s", line))
    return Reply(document | {"state": state}, [f"{name}: {state}"], failed=state != "Complete")


def _share_weights(root: str) -> None:
    from ftn_platform.metrics.weights import share_weights

    try:
        share_weights(storage.locate(root))
    except UserError as error:  # The bucket may be closed to this machine, and the pods may have the internet.
        log.warning("%s Unless the weights are there already, the pods will download them.", error)
