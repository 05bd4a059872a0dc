"""`ftn rollback`"""

from argparse import Namespace

from ftn_platform.cli.reply import Reply
from ftn_platform.promotion.policy import rollback


def run(arguments: Namespace) -> Reply:
    result = rollback(arguments.name, reason=arguments.reason)
    replaced = result["record"]["previous"]
    instead = f", in place of version {replaced}" if replaced else ""
    return Reply(result, [f"{result['model']} is the champion again{instead}."])
