"""Pictures of what a dial does."""

import io
from collections.abc import Iterable

import torch
from matplotlib.figure import Figure

from ftn_platform.evaluation.bench import Bench
from ftn_platform.evaluation.sweep import Report, evenly_spaced
from ftn_platform.images import to_pixels
from ftn_platform.inference import Dial


def curves(report: Report, metric: str) -> bytes:
    """A PNG of each level's `metric` over α, with the calibrated α marked."""
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for row in report.levels:
        (line,) = axes.plot(list(row.curve), [point[metric] for point in row.curve.values()], label=f"{row.level:g}")
        axes.plot(row.alpha, row.metrics[metric], "o", color=line.get_color())
    axes.set(xlabel="α (dots: calibrated)", ylabel=metric)
    axes.grid(alpha=0.3)
    figure.legend(title="level", loc="outside right upper")
    return _png(figure)


@torch.no_grad()
def strips(dial: Dial, bench: Bench, levels: Iterable[float], alphas: int = 5) -> bytes:
    """A PNG of the bench's first image: a row for each level, with the input, then each α, then the original."""
    entry, content = next(iter(bench.images))
    clean = bench.clean(entry, content)
    networks = {f"α = {alpha:g}": dial.fold(alpha) for alpha in evenly_spaced(alphas)}
    rows = []
    for level in levels:
        degraded = bench.degraded(clean, entry, level)
        outputs = {title: bench.output(network, degraded) for title, network in networks.items()}
        rows.append({f"input, level {level:g}": degraded, **outputs, "original": clean})
    height = 2 * clean.shape[2] / clean.shape[3] + 0.3
    figure = Figure(figsize=(2 * len(rows[0]), min(height, 4) * len(rows)), layout="constrained")
    for row, cells in zip(rows, figure.subplots(len(rows), len(rows[0]), squeeze=False), strict=True):
        for (title, image), axes in zip(row.items(), cells, strict=True):
            axes.imshow(to_pixels(image.expand(-1, 3, -1, -1)))
            axes.set_title(title, fontsize=10)
            axes.set_axis_off()
    return _png(figure)


def _png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=110)
    return file.getvalue()
