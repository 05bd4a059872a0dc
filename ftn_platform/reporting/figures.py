"""The paper's figures, as PNG files by name."""

import io
import math
import textwrap
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from ftn_platform.reporting.tables import Result, Samples, reported_split
from ftn_platform.reporting.units import quantity

_MAX_COMPARED = 10
_LEGEND_WIDTH = 34
_PLANES = (("rmse", "pi"), ("ssim_y", "niqe"), ("ssim", "niqe"), ("psnr_y", "niqe"), ("psnr_y", "lpips"))

Row = Sequence[tuple[str, Tensor]]
"""Titled images."""


def job_pictures(result: Result, samples: Samples) -> dict[str, bytes]:
    """Plots one dial's metrics over α for each level, and its sample images."""
    split = reported_split([result])
    levels = result[split]["levels"]
    names = [name for name in levels[0]["curve"][0] if name != "alpha"]
    if "psnr" in names and all(row["score"] == row["psnr"] for row in levels):
        names.remove("score")
    figure, panels = _panels(len(names))
    for name, axes in zip(names, panels, strict=True):
        for row in levels:
            _curve(axes, row, name, f"level {row['level']:g}")
        axes.set_ylabel(_label(name, split, result))
    rows = [
        [(f"input, level {level:g}", samples[f"input/{index}"]), *_strip(samples, index)]
        for index, level in enumerate(samples["levels"].tolist())
    ]
    # Nearly square, for a small cell beside other dials: the middle input, and its output at a few α.
    before, *after = rows[len(rows) // 2][:-2]
    glance = [[before, after[0]], [after[len(after) // 2], after[-1]]]
    return {"curves": _png(figure), "samples": _sheet(rows), "glance": _sheet(glance)}


def sweep_pictures(results: Sequence[Result], samples: Sequence[Samples]) -> dict[str, bytes]:
    """Plots the best few dials side by side."""
    results, split = results[:_MAX_COMPARED], reported_split(results)
    dials = {result["variant"]: result[split]["levels"] for result in results}
    levels = [row["level"] for row in results[0][split]["levels"]]
    shared = set.intersection(*(set(rows[0]["curve"][0]) for rows in dials.values()))

    pictures = {"alpha-curves": _alpha_curves(results, split)}
    if split != "validation":
        pictures["alpha-curves-validation"] = _alpha_curves(results, "validation")

    if "colour_shift" in shared:
        figure, (axes,) = _panels(1)
        axes.set(title=f"Over-smoothing at level {levels[0]:g}", ylabel=_label("colour_shift", split, results[0]))
        for variant, rows in dials.items():
            _curve(axes, rows[0], "colour_shift", variant)
        pictures["colour-shift"] = _png(figure)
    if planes := [plane for plane in _PLANES if shared.issuperset(plane)]:
        pictures["perception-distortion"] = _planes(results, split, planes)
    rows = [
        [(f"{variant}, level {own['levels'][0]:g}", own["input/0"]), *_strip(own, 0)]
        for variant, own in zip(dials, samples, strict=False)
    ]
    return pictures | {"strips": _sheet(rows)}


def _alpha_curves(results: Sequence[Result], split: str) -> bytes:
    levels = [row["level"] for row in results[0][split]["levels"]]
    figure, panels = _panels(len(levels))
    for index, axes in enumerate(panels):
        axes.set(title=f"level {levels[index]:g} (dotted: linear α)", ylabel=_label("score", split, results[0]))
        axes.axvline(index / (len(levels) - 1), color="grey", linestyle=":")
        for result in results:
            _curve(axes, result[split]["levels"][index], "score", result["variant"])
    return _png(figure)


def _planes(results: Sequence[Result], split: str, planes: Sequence[tuple[str, str]]) -> bytes:
    figure, panels = _panels(len(planes))
    for (distortion, perception), axes in zip(planes, panels, strict=True):
        xlabel, ylabel = (_label(name, split, results[0]) for name in (distortion, perception))
        axes.set(xlabel=xlabel, ylabel=ylabel, title="squares: α = 0")
        for result in results:
            curve = result[split]["levels"][0]["curve"]
            xs, ys = ([point[name] for point in curve] for name in (distortion, perception))
            (line,) = axes.plot(xs, ys, ".-", label=result["variant"])
            axes.plot(xs[0], ys[0], "s", color=line.get_color())
    return _png(figure)


def _curve(axes: Axes, row: Result, name: str, label: str) -> None:
    (line,) = axes.plot(*([point[key] for point in row["curve"]] for key in ("alpha", name)), label=label)
    axes.plot(row["alpha"], row[name], "o", color=line.get_color())
    axes.set_xlabel("α (dots: calibrated)")


def _label(metric: str, split: str, result: Result) -> str:
    return f"{split} {quantity(metric, result).label}"


def _strip(samples: Samples, index: int) -> Row:
    outputs = samples[f"outputs/{index}"]
    steps = [(f"α = {step / (len(outputs) - 1):g}", output) for step, output in enumerate(outputs)]
    return [*steps, ("α-map, 0 to 1 across", samples[f"ramp/{index}"]), ("original (validation)", samples["clean"])]


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    columns = math.ceil(count / math.ceil(count / 4))
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(3.6 * columns + 1.8, 3.3 * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for axes in panels:
        axes.grid(alpha=0.3)
        axes.ticklabel_format(useOffset=False)
    return figure, panels


def _sheet(rows: Sequence[Row]) -> bytes:
    height, width = rows[0][-1][1].shape[1:]
    figure = Figure(figsize=(1.92 * len(rows[0]), (1.92 * min(height / width, 2) + 0.25) * len(rows)))
    figure.subplots_adjust(0.002, 0, 0.998, 1 - 0.25 / figure.get_figheight(), wspace=0.02, hspace=0.14)
    for row, cells in zip(rows, figure.subplots(len(rows), len(rows[0]), squeeze=False), strict=True):
        for (title, image), axes in zip(row, cells, strict=True):
            axes.imshow(image.expand(3, -1, -1).permute(1, 2, 0).numpy(), interpolation="nearest")
            axes.set_title(title, fontsize=9, pad=3, y=1, parse_math=False)  # Without `y`, it measures the hidden axes.
            axes.set_axis_off()
    return _png(figure)


def _png(figure: Figure) -> bytes:
    lines = [line for line in figure.axes[0].lines if not str(line.get_label()).startswith("_child")]
    if lines:
        labels = [textwrap.fill(str(line.get_label()), _LEGEND_WIDTH) for line in lines]
        legend = figure.legend(lines, labels, loc="outside right upper")
        for text in legend.get_texts():
            text.set_parse_math(False)  # A variant's name stays text.
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=100, pil_kwargs={"compress_level": 1})
    return file.getvalue()
