"""The RayService's Serve config and environment, on a Ray of its own and against the MLflow server."""

import ipaddress
import socket
import sys
from contextlib import suppress

import psutil
import pytest
import requests

from .pods import SECRETS
from .processes import PATIENCE, answers, free_port

pytestmark = pytest.mark.service

# What Ray's dashboard does with the config that KubeRay sends it.
# Serve opens each replica's gRPC port on every interface and has no setting for it. A pod has a network of its own,
# but this test runs on someone's machine, so a hook keeps that port on loopback.
DEPLOY = """
import signal, sys, ray, yaml
from ray import serve
from ray.serve.context import _get_global_client
from ray.serve.schema import ServeDeploySchema
def on_loopback():
    from ray.serve._private import replica
    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, address: add_port(server, "127.0.0.1:0")
hook = {"worker_process_setup_hook": on_loopback}
ray.init("local", include_dashboard=False, object_store_memory=2**28, num_cpus=2, runtime_env=hook)
serve.start(http_options={"host": "127.0.0.1", "port": int(sys.argv[2])})
_get_global_client().deploy_apps(ServeDeploySchema(**yaml.safe_load(sys.argv[1])))
signal.pause()
"""


def listening(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            for connection in process.net_connections():
                if connection.status == psutil.CONN_LISTEN:
                    yield ipaddress.ip_address(connection.laddr.ip.removeprefix("::ffff:"))


def test_the_service_waits_for_the_first_champion_and_then_serves_it(
    pods, mlflow_server, promotable, bucket, photos, tmp_path
):
    service, port = pods.objects["RayService", "dial"]["spec"], free_port()
    url = f"http://127.0.0.1:{port}"
    head = service["rayClusterConfig"]["headGroupSpec"]["template"]
    driver = pods.objects["RayJob", "quickstart"]["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]
    deploy = [sys.executable, "-c", DEPLOY, service["serveConfigV2"], port]
    one_machine = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_worker_niceness": "0"}
    with pods.start(head, tmp_path / "service", deploy, **one_machine) as server:
        server.says("Waiting for models:/quickstart@champion")
        train = ["ftn", "train", "quickstart", *promotable, f"storage={bucket}", "promote=true"]
        with pods.start(driver, tmp_path / "train", train) as run:
            run.ends()
        server.until(lambda: answers(f"{url}/readyz"), 1)
        image, token = (photos / "test/0.png").read_bytes(), {"Authorization": f"Bearer {SECRETS['serve']['token']}"}
        assert requests.post(f"{url}/v1/apply?level=35", image, headers=token).headers["content-type"] == "image/png"
        assert requests.post(f"{url}/v1/apply?level=35", image).status_code == 401
        with socket.create_connection(("127.0.0.1", port), PATIENCE) as connection:
            headers = f"Host: dial\r\nAuthorization: {token['Authorization']}\r\nContent-Length: {10**10}"
            connection.sendall(f"POST /v1/apply?alpha=1 HTTP/1.1\r\n{headers}\r\n\r\n".encode())
            assert b" 413 " in connection.recv(100)
        assert {address.is_loopback for address in listening(server.descendants())} == {True}
