"""The actor between a sweep's driver and its jobs. Messages travel as bytes, so that it imports none of them."""

from collections import Counter
from typing import Any

Handle = Any
"""A `Mailbox` that runs as an actor."""


class Mailbox:
    def __init__(self) -> None:
        self._letters: list[tuple[str, bytes | str]] = []
        self._counts: Counter[tuple[str, str]] = Counter()
        self._requests = 0

    def post(self, job: str, kind: str, content: bytes | str) -> None:
        """`content` is a pickled event whose class is called `kind`, or the text of a warning."""
        self._letters.append((job, content))
        self._counts[job, kind] += 1

    def collect(self) -> list[tuple[str, bytes | str]]:
        letters, self._letters = self._letters, []
        return letters

    def count(self, job: str, *kinds: str) -> int:
        return sum(self._counts[job, kind] for kind in kinds)

    def request_checkpoints(self) -> None:
        self._requests += 1

    def requests(self) -> int:
        return self._requests
