"""A sweep's report: one HTML page that needs no other file."""

import time
from collections.abc import Mapping, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from ftn_platform.reporting.gallery import data_url, gallery
from ftn_platform.reporting.tables import Result, Samples, paper_tables, reported_split
from ftn_platform.reporting.units import quantity

MAX_SHOWN = 20
"""The most dials whose pictures a page holds."""

_CAPTIONS = {
    "alpha-curves-validation.png": "The score over α at each level, on the validation images, as ranked.",
    "alpha-curves.png": "The score over α at each level, on the {split} images.",
    "colour-shift.png": "How far the colours drift when α is too high for the input, on the {split} images.",
    "perception-distortion.png": "Perception against distortion as α moves, on the {split} images.",
}


def report_page(
    name: str,
    run: str,
    results: Sequence[Result],
    samples: Sequence[Samples],
    headline: str,
    files: Mapping[str, bytes],
    failures: Mapping[str, str],
) -> str:
    """Renders the report. `results` are ranked, `samples` belong to the best of them, and `files` hold the plots."""
    split = reported_split(results)
    captions = {file: caption.format(split=split) for file, caption in _CAPTIONS.items()}
    templates = Environment(loader=PackageLoader("ftn_platform", "."), autoescape=True, undefined=StrictUndefined)
    return templates.get_template("reporting/report.html").render(
        name=name,
        run=run,
        date=time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime()),
        results=results,
        failures=failures,
        split=split,
        validation=results[0]["validation"],
        score=quantity("score", results[0]),
        gallery=gallery(results, samples),
        tables=paper_tables(results, headline),
        plots={caption: data_url("png", files[file]) for file, caption in captions.items() if file in files},
    )
