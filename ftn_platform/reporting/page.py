"""A sweep's report: one HTML page that needs no other file."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from torch import Tensor

from ftn_platform.images import Picture, encode
from ftn_platform.reporting.tables import Result, Samples, paper_tables

MAX_SHOWN = 20
"""The most dials whose pictures a page holds."""

_CAPTIONS = {
    "alpha-curves.png": "The score over α at each level. A dot is where calibration puts the level.",
    "colour-shift.png": "How far the colours drift when α is too high for the input.",
    "perception-distortion.png": "Perception against distortion as α moves.",
    "strips.png": "Each dial along its path, and under an α-map.",
}


def report_page(
    name: str,
    results: Sequence[Result],
    samples: Sequence[Samples],
    headline: str,
    files: Mapping[str, bytes],
    failures: Mapping[str, str],
) -> str:
    """Renders the report. `results` are ranked, `samples` belong to the best of them, and `files` hold the plots."""
    pictures: dict[str, int] = {}

    def stored(image: Tensor) -> int:
        """Each distinct picture is stored once: variants share their inputs, and their output at α = 0."""
        content = encode(Picture(image.permute(1, 2, 0).contiguous().numpy()), ".jpg")
        return pictures.setdefault(_inline("jpeg", content), len(pictures))

    def frames(own: Samples) -> list[dict[str, Any]]:
        return [
            {"before": stored(own[f"input/{index}"]), "after": list(map(stored, own[f"outputs/{index}"]))}
            for index in range(len(own["levels"]))
        ]

    dials = list(map(frames, samples))
    templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    return templates.get_template("report.html").render(
        name=name,
        results=results,
        failures=failures,
        validation=results[0]["validation"],
        levels=[f"{level:g}" for level in samples[0]["levels"].tolist()],
        steps=len(samples[0]["outputs/0"]) - 1,
        slider={"pictures": list(pictures), "dials": dials},
        tables=paper_tables(results, headline),
        figures={caption: _inline("png", files[file]) for file, caption in _CAPTIONS.items() if file in files},
    )


def _inline(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
