"""Ray: Tune runs each job as a trial, whose workers Ray places."""

import os

_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Under `uv run`, Ray would upload the working directory.
}
_LOCAL = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this keeps Ray to the loopback address.
    "RAY_worker_niceness": "0",  # By default, any other busy process would starve the training.
}

# Ray reads these when it is imported, here and in the processes that it starts.
for name, value in (_ALWAYS if os.environ.get("RAY_ADDRESS") else _ALWAYS | _LOCAL).items():
    os.environ.setdefault(name, value)
