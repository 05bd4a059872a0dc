"""Progress on stderr: live bars in a terminal, and a few plain lines anywhere else."""

import time
from collections.abc import Mapping
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

_LINE_SECONDS = 15


class StepBars:
    """A bar with the time left for each named piece of work."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(elapsed_when_finished=True),
            TextColumn("{task.fields[note]}", markup=False),
            console=self._console,
            disable=not self._console.is_terminal,
            refresh_per_second=2,
            speed_estimate_period=120,
        )
        self._ids: dict[str, TaskID] = {}
        self._printed: dict[str, float] = {}

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bars.live.stop()

    def advance(self, name: str, done: int, total: int, metrics: Mapping[str, float] | None = None) -> None:
        if name not in self._ids:
            # Starting at `done` keeps the steps before a resume out of the speed.
            self._ids[name] = self._bars.add_task(name, total=total, completed=done, note="")
            self._printed[name] = time.monotonic()
        self._bars.update(self._ids[name], completed=done)
        if metrics and "progress/score" in metrics:
            self._bars.update(self._ids[name], note=f"validation {metrics['progress/score']:.2f}")
        if self._bars.disable and time.monotonic() - self._printed[name] >= _LINE_SECONDS:
            self._printed[name] = time.monotonic()
            task = self._bars.tasks[self._ids[name]]
            left = TimeRemainingColumn().render(task).plain
            self._console.print(f"{name}: {done}/{total}, {left} left  {task.fields['note']}".strip())

    def say(self, name: str, text: str) -> None:
        self._console.print(f"{name}: {text}")
