"""The commands that prepare data and train."""

from ftn_platform.cli.arguments.values import DATA, Command, add_overrides


def declare(command: Command) -> None:
    sweep = command("sweep", "Train a base and its adaptations on Ray, then rank and register them.")
    sweep.add_argument("sweep", metavar="SWEEP", help="a YAML file, or a shipped sweep such as quickstart")
    add_overrides(sweep, "data.train=photos")

    train = command("train", "Train one base and one adaptation, without Ray.")
    train.add_argument("pipeline", metavar="PIPELINE", help="a YAML file, or a shipped pipeline such as quickstart")
    add_overrides(train, "method.groups=4")
    train.add_argument("--untracked", action="store_true", help="do without MLflow; the model is a folder")

    shards = command("shards", "Write images as webdataset shards with a manifest.")
    shards.add_argument("source", metavar="SOURCE", help=DATA)
    shards.add_argument("out", metavar="OUT", help="a new or empty folder")
