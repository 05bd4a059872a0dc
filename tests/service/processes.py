"""Processes that a test starts, waits on and ends."""

import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
import requests

PATIENCE = 900  # A busy machine is no failure.
# The `ray` command. Where a cluster may have several nodes, it would put the machine's address for the loopback one.
RAY_ON_LOOPBACK = """
from ray._private import ray_constants, services
from ray.scripts.scripts import main
ray_constants.ENABLE_RAY_CLUSTER, services.node_ip_address_from_perspective = True, lambda *_: "127.0.0.1"
main()
"""
_ports = iter(random.SystemRandom().sample(range(20_000, 32_000), 12_000))


def free_port():
    """Below the ports that the system hands out, so it stays free while a server restarts."""
    for port in _ports:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no port is free")


def answers(url, **options):
    with suppress(requests.RequestException):
        return requests.get(url, timeout=30, **options).ok


class Process:
    """Runs in `folder`, with its output in files there. Leaving the `with` block kills it and all that it started."""

    def __init__(self, command, folder, environment=None, **options):
        folder = Path(folder).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        self._out, self._err = folder / "stdout", folder / "stderr"
        environment = dict(os.environ if environment is None else environment)
        environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        with self._out.open("w") as out, self._err.open("w") as err:
            self.popen = subprocess.Popen(
                list(map(str, command)),
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
                **options,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def out(self):
        return self._out.read_text(errors="replace")

    @property
    def err(self):
        return self._err.read_text(errors="replace")

    def descendants(self):
        return psutil.Process(self.popen.pid).children(recursive=True) if self.popen.poll() is None else []

    def kill(self):
        descendants = self.descendants()
        self.popen.kill()
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        with suppress(ProcessLookupError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()

    def until(self, condition, pause=0.1):
        """The first true value of `condition`, which must come while this process runs."""
        deadline = time.monotonic() + PATIENCE
        while True:
            alive = self.popen.poll() is None
            if value := condition():
                return value
            assert alive and time.monotonic() < deadline, f"{self.popen.args}\n{self.out[-3000:]}\n{self.err[-6000:]}"
            time.sleep(pause)

    def says(self, text, times=1):
        self.until(lambda: self.err.count(text) >= times)

    def ends(self, status=0):
        self.until(lambda: self.popen.poll() is not None)
        assert self.popen.returncode == status, f"{self.out[-3000:]}\n{self.err[-6000:]}"
        return self


class Link:
    """A port that leads to another while it is up. While it is down, connections are cut and refused."""

    def __init__(self, target):
        self.port, self._target, self._sockets = free_port(), target, set()

    def up(self):
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()

    def down(self):
        self._cut(self._listener)
        self._accepting.join()
        self._listener.close()
        self._cut(*self._sockets.copy())

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                self._sockets.add(near)
                threading.Thread(target=self._serve, args=(near,), daemon=True).start()

    def _serve(self, near):
        with suppress(OSError), near, socket.create_connection(("127.0.0.1", self._target)) as far:
            back = threading.Thread(target=self._pump, args=(far, near), daemon=True)
            back.start()
            self._pump(near, far)
            back.join()
        self._sockets.discard(near)

    def _pump(self, source, sink):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while data := source.recv(2**16):
                sink.sendall(data)
        self._cut(source, sink)

    @staticmethod
    def _cut(*sockets):
        for each in sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
