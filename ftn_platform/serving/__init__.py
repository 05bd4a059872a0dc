"""The HTTP service, on Ray Serve.

Ray's own processes import this package too, so it imports nothing itself.
"""

import os

# By default, MLflow's client would wait minutes for a registry that is down. A server just asks again later.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "30")
os.environ.setdefault("PROMETHEUS_DISABLE_CREATED_SERIES", "true")
os.environ.setdefault("RAY_COLOR_PREFIX", "0")
