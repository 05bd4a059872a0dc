"""`ftn register`"""

import shlex
from argparse import Namespace

from ftn_platform.api import register
from ftn_platform.cli.reply import Reply


def run(arguments: Namespace) -> Reply:
    result = register(arguments.folder, arguments.name, data=arguments.data)
    uri = shlex.quote(result["uri"])
    commands = [f"ftn serve {uri}"]
    if report := result["validation"]:
        scores = f"{report['score']:.2f}, against {report['input_score']:.2f} for doing nothing"
        outcome = f"Its whole-path validation score is {scores}."
        commands += [f"ftn report {shlex.quote(arguments.name)}", f"ftn promote {uri}"]
    else:
        outcome = f"It was not scored, so it has no report, and cannot be promoted as it is. {result['unscored']}"
    return Reply(result, [f"Registered {result['uri']}. {outcome}", "Next:", *(f"  {each}" for each in commands)])
