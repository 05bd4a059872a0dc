"""The paper's tables for one sweep, and the types of the results that reports are made from."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor

from ftn_platform.reporting.units import quantity

Result = Mapping[str, Any]
"""An entry of `models` in the output of `ftn sweep --json`."""
Samples = Mapping[str, Tensor]
"""What `evaluation.analyses.samples` gives."""

Table = tuple[list[str], list[list[str]]]
"""Headings and rows. The first column holds names."""


def reported_split(results: Iterable[Result]) -> str:
    """`test` if every result has one, else `validation`."""
    return "test" if all("test" in result for result in results) else "validation"


def do_nothing(results: Iterable[Result], headline: str) -> tuple[str, list[str]] | None:
    """The input's own validation score, and its `headline` at each level. Results of release 0.1.0 lack them."""
    results = list(results)
    if not (result := next((each for each in results if "input_score" in each["validation"]), None)):
        return None
    levels = result[reported_split(results)]["levels"]
    return f"{result['validation']['input_score']:.2f}", [f"{row[f'input_{headline}']:.2f}" for row in levels]


def tables(results: Sequence[Result], headline: str) -> str:
    """The paper's tables as Markdown."""
    return "\n".join(f"## {title}\n\n{_markdown(*table)}" for title, table in paper_tables(results, headline).items())


def paper_tables(results: Sequence[Result], headline: str) -> dict[str, Table]:
    """The paper's tables, keyed by their titles."""
    split = reported_split(results)
    nothing = do_nothing(results, headline)
    levels = [f"{row['level']:g}" for row in results[0][split]["levels"]]
    specialist_rows = {
        tuple(f"{row[headline]:.2f}" for row in specialists): result["variant"]
        for result in reversed(results)
        if (specialists := result.get("specialists", {}).get(split))
    }

    def per_level(metric: str) -> Table:
        rows = [
            [result["variant"], result["schedule"], *(f"{row[metric]:.2f}" for row in result[split]["levels"])]
            for result in results
        ]
        for values, variant in specialist_rows.items():
            rows.append(["specialists" if len(specialist_rows) == 1 else f"specialists of {variant}", "", *values])
        return ["variant", "schedule", *levels], rows + ([["do nothing", "", *nothing[1]]] if nothing else [])

    paths = (
        [
            result["variant"],
            f"{result['score']:.2f}",
            "yes" if result["collapsed"] else "no",
            f"{result[split]['distance_from_linear']:.3f}",
            *(f"{result[name]:.4f}" if name in result else "" for name in ("filter_mae", "filter_cosine")),
        ]
        for result in results
    )
    costs = (
        [
            result["variant"],
            *(f"{result[name] / 1e6:.3f}" for name in ("base_parameters", "parameters")),
            *(f"{result[name]:.2f}" for name in ("base_gmacs", "gmacs")),
            "yes" if result["folds"] else "no",
        ]
        for result in results
    )
    title = f"{quantity(headline, results[0]).label} per level on the {split} images"
    score = f"whole-path validation {quantity('score', results[0]).label}"
    return {
        f"{title}, at the calibrated α": per_level(headline),
        f"{title}, at the best α for those images": per_level(f"best_{headline}"),
        "The path": (
            ["variant", score, "collapsed", f"{split} best α from linear", "filter MAE", "filter cosine"],
            list(paths) + ([["do nothing", nothing[0], "", "", "", ""]] if nothing else []),
        ),
        "Cost, for a 256×256 input": (
            ["variant", "base M parameters", "M parameters", "base GMACs", "GMACs", "folds"],
            list(costs),
        ),
    }


def _markdown(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *([_text(name), *values] for name, *values in rows)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def _text(name: str) -> str:
    return re.sub(r"([\\`*_<>\[\]|&$])", r"\\\1", " ".join(name.split()))
