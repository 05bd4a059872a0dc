"""A command's output, as JSON and as text."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table


@dataclass(frozen=True)
class Reply:
    document: dict[str, Any]
    """Printed with `--json`."""
    parts: Sequence[str | Table]
    """Printed without `--json`."""
    failed: bool = False

    def show(self) -> None:
        # A narrow terminal wraps long lines; rich would cut model addresses short instead.
        console = Console(markup=False, highlight=False, emoji=False, width=1000)
        for part in self.parts:
            console.print(part)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], text: Sequence[str] = ()) -> Table:
    """Columns hold numbers, aligned right, unless their heading is in `text`."""
    result = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in headings:
        result.add_column(heading, justify="left" if heading in text else "right")
    for row in rows:
        result.add_row(*row)
    return result
