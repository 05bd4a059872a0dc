"""Ray: Tune runs a trial for each job, and Train runs the job's workers.

Several actors import this package for each job, so it imports nothing itself.
"""

import os

_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Under `uv run`, Ray would upload the working directory.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # The relay watches for all jobs, with no barrier among workers.
}
_EMBEDDED = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this keeps Ray to the loopback address.
    "RAY_worker_maximum_startup_concurrency": "64",  # A job has several idle actors, which Ray warns about.
    "RAY_worker_niceness": "0",  # By default, any other busy process would starve the training.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",  # Train sees that a job has ended only when it polls.
    "RAY_TRAIN_METRICS_ENABLED": "0",
}

# Ray reads these when it is imported, here and in the processes that it starts.
for name, value in (_ALWAYS if os.environ.get("RAY_ADDRESS") else _ALWAYS | _EMBEDDED).items():
    os.environ.setdefault(name, value)
