"""`ftn export`"""

from argparse import Namespace

from ftn_platform import storage
from ftn_platform.api import export, load
from ftn_platform.cli.reply import Reply
from ftn_platform.errors import UserError


def run(arguments: Namespace) -> Reply:
    dial, out = load(arguments.model), storage.locate(arguments.out)
    if storage.retrying(out, out.is_file) and not arguments.force:
        raise UserError(f"{out} exists, and may be your original. Choose another name, or pass --force.")
    alpha = arguments.alpha if arguments.level is None else dial.alpha_for(arguments.level)
    difference = export(dial, out, alpha)
    strength = "with α as an input" if alpha is None else f"at α = {alpha:.3g}"
    document = {"file": str(out), "alpha": alpha, "difference": difference}
    return Reply(document, [f"Wrote {out} {strength}. It matches the model within {difference:.1g}."])
