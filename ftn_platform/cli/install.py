"""`ftn install`"""

import os
import shlex
from argparse import Namespace

from ftn_platform.cli.reply import Reply
from ftn_platform.cluster.installation import S3_KEYS, install
from ftn_platform.errors import UserError


def run(arguments: Namespace) -> Reply:
    s3_keys = {key: os.environ.get(key, "") for key in S3_KEYS} if arguments.s3_keys else {}
    if not all(s3_keys.values()):
        raise UserError(f"--s3-keys needs {' and '.join(S3_KEYS)} in the environment.")
    kubectl = install(arguments.overlay, arguments.context, s3_keys, arguments.timeout)
    command = shlex.join(kubectl.command)
    return Reply(
        {"namespace": kubectl.namespace},
        [
            f"The namespace {kubectl.namespace} is ready for ftn submit.",
            f"MLflow:           {command} port-forward service/mlflow 5000",
            f"admin's password: {command} get secret mlflow-admin -o 'jsonpath={{.data.password}}' | base64 -d",
        ],
    )
