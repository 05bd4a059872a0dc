"""`ftn rollback`"""

from argparse import Namespace

from ftn_platform.cli.reply import Reply
from ftn_platform.tracking import Move, Title


def run(arguments: Namespace) -> Reply:
    title = Title(arguments.name.removeprefix("models:/").removesuffix("@champion"))
    version, holder = title.predecessor(), title.holder
    why = arguments.reason or "No reason was given."
    move = Move(action="rollback", version=version.number, previous=holder.number if holder else None, why=why)
    title.move(move)
    document = {"model": version.address, "previous": holder and holder.address, "record": move.model_dump()}
    instead = f", in place of version {holder.number}" if holder else ""
    return Reply(document, [f"{version.address} is the champion again{instead}."])
