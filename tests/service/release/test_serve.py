"""Real servers on a real sweep's models."""

import http.client
import itertools
import json
import os
import random
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
import requests
import torch

import ftn_platform as ftn
from ftn_platform.tracking import tracking_uri

from ..processes import PATIENCE, Process, answers, free_port

pytestmark = pytest.mark.service

CHAMPION = "models:/study@champion"


@contextmanager
def serving(*options, model=CHAMPION):
    address = f"http://127.0.0.1:{(port := free_port())}"
    with Process([sys.executable, "-m", "ftn_platform", "serve", model, "--port", port, *options], "serve") as server:
        server.says("Ctrl-C stops it")
        yield server, address


def announce(address, length):
    """Sends a request's headers, and none of its body."""
    connection = socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])), PATIENCE)
    head = f"POST /v1/apply?alpha=1 HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
    connection.sendall(head.encode())
    return connection


def gauge(address, name):
    lines = requests.get(f"{address}/metrics", timeout=PATIENCE).text.splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith(f"{name} "))


@pytest.fixture
def photo(photos):
    return photos / "test" / "1.png"


@pytest.fixture
def applied(cli, photo):
    def applied(model, *options):
        assert cli("apply", model, photo, "-o", "out.png", "--force", *options).status == 0
        return Path("out.png").read_bytes()

    return applied


def test_eight_clients_lose_no_request_through_a_promotion_and_a_rollback(outcome, cli, photo, applied):
    assert outcome["promotion"]["outcome"] == "promoted"
    first, second = (model["uri"].rpartition("/")[2] for model in outcome["models"])
    alphas = (0, 0.15, 0.3, 0.5, 0.7, 0.85, 1)  # More than the server keeps folds for.
    expected = {(v, a): applied(f"models:/study/{v}", "--alpha", a) for v in (first, second) for a in alphas}
    assert expected[first, 1] != expected[second, 1]
    content, stop, seen = photo.read_bytes(), threading.Event(), [[] for _ in range(8)]

    def client(index):
        choose = random.Random(index).choice
        while not stop.wait(0.05):
            alpha = choose(alphas)
            reply = requests.post(f"{address}/v1/apply?alpha={alpha}", content, timeout=PATIENCE)
            assert reply.status_code == 200, reply.text
            assert reply.content == expected[reply.headers["X-Model-Version"], alpha]
            seen[index].append(reply.headers["X-Model-Version"])

    def every_client_gets(version):
        """A client ends early only by failing, which is reported below."""
        server.until(lambda: all(own[-5:] == [version] * 5 for own in seen) or any(one.done() for one in clients))

    with serving() as (server, address):
        with ThreadPoolExecutor(8) as pool:
            clients = [pool.submit(client, index) for index in range(8)]
            try:
                every_client_gets(first)
                assert cli("promote", f"models:/study/{second}", "--tolerance", 3).status == 0
                every_client_gets(second)
                assert cli("rollback", "study").status == 0
                every_client_gets(first)
            finally:
                stop.set()
        assert [future.result() for future in clients] == [None] * 8
        assert all([version for version, _ in itertools.groupby(own)] == [first, second, first] for own in seen)

        assert server.descendants() == []
        sockets = psutil.Process(server.popen.pid).net_connections()
        assert [f"http://{s.laddr.ip}:{s.laddr.port}" for s in sockets if s.status == psutil.CONN_LISTEN] == [address]
        assert "not free" in cli("serve", CHAMPION, "--port", address.rpartition(":")[2]).err
        os.killpg(server.popen.pid, signal.SIGINT)  # As Ctrl-C does.
        server.ends()
        assert not answers(f"{address}/healthz")


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_the_whole_process_group_lets_the_requests_in_progress_finish(dial, photo, applied, stop):
    dial.save(folder := Path("dial").absolute())
    content, expected = photo.read_bytes(), applied(folder, "--alpha", 1)
    with serving("--json", model=folder) as (server, address), ExitStack() as stack:
        connections = [stack.enter_context(announce(address, len(content))) for _ in range(3)]
        server.until(lambda: gauge(address, "ftn_queue_length") == 3)
        os.killpg(server.popen.pid, stop)
        server.until(lambda: not answers(f"{address}/readyz"))
        for connection in connections:
            connection.sendall(content)
        for connection in connections:
            (reply := http.client.HTTPResponse(connection)).begin()
            assert (reply.status, reply.read()) == (200, expected)
        assert json.loads(server.ends().out) == {"model": str(folder), "url": address}
        assert "Traceback" not in server.err


def test_limits_hold_and_memory_stays_flat(dial, photo):
    dial.save(folder := Path("dial").absolute())
    content, choose = photo.read_bytes(), random.Random(0).random
    with serving("--max-queue", 4, "--max-megabytes", 1, model=folder) as (server, address):

        def ask(body=content):
            return requests.post(f"{address}/v1/apply?alpha={choose()}", body, timeout=PATIENCE)

        with announce(address, 10**10) as connection:
            assert b" 413 " in connection.recv(100)
        with ExitStack() as stalled:
            for _ in range(4):
                stalled.enter_context(announce(address, 1000))
            server.until(lambda: gauge(address, "ftn_queue_length") == 4)
            assert (ask().status_code, answers(f"{address}/readyz")) == (503, True)
        server.until(lambda: gauge(address, "ftn_queue_length") == 0)

        memory = []
        with ThreadPoolExecutor(2) as pool:
            for count in (200, 2000):
                assert set(pool.map(lambda _: ask().status_code, range(count))) == {200}
                memory.append(gauge(address, "process_resident_memory_bytes"))
        assert memory[1] - memory[0] < 40e6
        server.popen.terminate()
        server.ends()


def test_the_builder_refuses_to_start_without_a_token(python):
    answer = python("-c", "from ftn_platform.serving.application import build; build({'model': 'models:/study/1'})")
    assert "needs a token" in answer.err


def test_mlflow_serves_the_same_version_with_alpha_as_a_parameter(outcome):
    x, model = torch.rand(1, 3, 12, 14), ftn.load(CHAMPION)
    address = f"http://127.0.0.1:{(port := free_port())}"
    command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", CHAMPION, "--env-manager", "local", "-p", port]
    with Process(command, "serve", os.environ | {"MLFLOW_TRACKING_URI": tracking_uri()}) as server:
        server.until(lambda: answers(f"{address}/ping"))
        for params, alpha in (({"alpha": 0.4}, 0.4), ({"alpha": 1}, 1), ({"level": 35}, model.alpha_for(35))):
            body = {"inputs": x.tolist(), "params": params}
            reply = requests.post(f"{address}/invocations", json=body, timeout=PATIENCE)
            assert reply.ok, reply.text
            expected = model(x, alpha=alpha).clamp(0, 1).detach()
            np.testing.assert_allclose(reply.json()["predictions"], expected, atol=1e-5)
