"""The paper's tables for one sweep, as Markdown."""

import re
from collections.abc import Iterable, Sequence

from ftn_platform.reporting.results import Result, reported_split


def tables(results: Sequence[Result], headline: str) -> str:
    split = reported_split(results)
    levels = [f"{row['level']:g}" for row in results[0][split]["levels"]]
    yardsticks = {
        tuple(f"{row[headline]:.2f}" for row in specialists): result["variant"]
        for result in reversed(results)
        if (specialists := result.get("specialists", {}).get(split))
    }

    def per_level(figure: str) -> str:
        rows = [
            [result["variant"], result["schedule"], *(f"{row[figure]:.2f}" for row in result[split]["levels"])]
            for result in results
        ]
        for figures, variant in yardsticks.items():
            rows.append(["specialists" if len(yardsticks) == 1 else f"specialists of {variant}", "", *figures])
        return _table(["variant", "schedule", *levels], rows)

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
    sections = {
        f"{headline} per level on the {split} images, at the calibrated α": per_level(headline),
        f"{headline} per level on the {split} images, at the best α for those images": per_level(f"best_{headline}"),
        "The path": _table(
            ["variant", "validation score", "collapsed", "best α from linear", "filter MAE", "filter cosine"], paths
        ),
        "Cost, for a 256×256 input": _table(
            ["variant", "base M parameters", "M parameters", "base GMACs", "GMACs", "folds"], costs
        ),
    }
    return "\n".join(f"## {title}\n\n{table}" for title, table in sections.items())


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *([_text(name), *figures] for name, *figures in rows)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def _text(name: str) -> str:
    return re.sub(r"([\\`*_<>\[\]|&$])", r"\\\1", " ".join(name.split()))
