"""A saved view of the MLflow UI that sets one sweep's dials side by side.

MLflow has no client call for views. The UI keeps each as an experiment's tag, in the form written here.
"""

import itertools
import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from tempfile import TemporaryDirectory
from typing import Any

import PIL.Image
from mlflow import MlflowClient

from ftn_platform.tracking.store import connect, is_server, tracking_uri
from ftn_platform.tracking.versions import artifacts_at, looking_up

_VIEW = "mlflow.sharedViewState."
_PICTURE = "samples"
_GLANCE = "pictures/glance.png"
_COLOURS = (
    "#1f77b4",
    "#ff7f0e",
    "#2ca02c",
    "#d62728",
    "#9467bd",
    "#8c564b",
    "#e377c2",
    "#7f7f7f",
    "#bcbd22",
    "#17becf",
)
_AXES = ("method", "groups", "depth", "spatial")


def save_view(sweep: str, models: Sequence[Mapping[str, Any]]) -> str | None:
    """For the sweep's run and its ranked `models`. Returns the view's address if MLflow is a server."""
    with looking_up(f"run {sweep}"):
        client = connect()
        for model, colour in zip(models, itertools.cycle(_COLOURS)):
            client.set_tag(model["run_id"], "mlflow.runColor", colour)  # As in the report's plots.
            _show_picture(client, model["run_id"])
        info = client.get_run(sweep).info
        view = {
            "name": f"Sweep {sweep[:6]}, best {models[0]['variant']}",
            "createdAt": info.start_time,
            "updatedAt": info.end_time,
            "state": json.dumps(_state(sweep, models)),
        }
        client.set_experiment_tag(info.experiment_id, _VIEW + sweep, json.dumps(view))
    ui = os.environ.get("FTN_MLFLOW_UI") or tracking_uri()  # A browser cannot resolve a name inside a cluster.
    return ui.rstrip("/") + _path(info.experiment_id, sweep) if is_server() else None


def latest_views() -> dict[str, str]:
    """By experiment name, the path in the UI of the view of its latest sweep."""
    paths = {}
    for experiment in connect().search_experiments():
        views = {key.removeprefix(_VIEW): text for key, text in experiment.tags.items() if key.startswith(_VIEW)}
        # Views that users save have other keys than a run's id.
        ended = {key: json.loads(text)["updatedAt"] for key, text in views.items() if re.fullmatch("[0-9a-f]{32}", key)}
        if ended:
            paths[experiment.name] = _path(experiment.experiment_id, max(ended, key=ended.__getitem__))
    return paths


def _path(experiment: str, sweep: str) -> str:
    # Without `workflowType`, the UI opens in its mode for language models, which shows no training runs.
    query = f"workflowType=machine_learning&compareRunsMode=CHART&viewStateShareKey={sweep}"
    return f"/#/experiments/{experiment}/runs?{query}"


def _show_picture(client: MlflowClient, run: str) -> None:
    """The UI's image grid shows only what `log_image` wrote."""
    files = artifacts_at(client.get_run(run).info.artifact_uri)  # The client would look the run up for each request.
    if not files.list_artifacts("images") and _GLANCE in [file.path for file in files.list_artifacts("pictures")]:
        with TemporaryDirectory() as scratch:
            picture = PIL.Image.open(files.download_artifacts(_GLANCE, scratch))
            client.log_image(run, picture, key=_PICTURE, step=0, synchronous=True)


def _state(sweep: str, models: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    levels = [f"{row['level']:g}" for row in models[0]["validation"]["levels"]]
    sections = {
        "α-curves by level": [_curve(level.replace("+", "")) for level in levels],
        "Method and score": [
            {"type": "PARALLEL", "selectedParams": _AXES, "selectedMetrics": ["validation/score"], "showAllRuns": False}
        ],
        "Samples": [{"type": "IMAGE", "imageKeys": [_PICTURE], "step": 0, "showRunParams": False}],
    }
    picture_rows = math.ceil(min(len(models), 10) / 3)
    layouts = [
        {"columns": columns, "cardHeight": height}
        for columns, height in ((2, 300), (1, 340), (1, 120 + 280 * picture_rows))
    ]
    return {
        "searchFilter": f"tags.mlflow.parentRunId = '{sweep}' AND tags.`ftn.role` = 'adaptation'",
        "orderByKey": "metrics.`validation/score`",
        "orderByAsc": False,
        "runsHiddenMode": "FIRST_10_RUNS",
        "selectedColumns": ["metrics.`validation/score`", *(f"params.`{axis}`" for axis in _AXES)],
        "isAccordionReordered": True,
        "compareRunSections": [
            {"uuid": f"ftn-{index}", "name": name, "display": True, "isReordered": True, **layout}
            for index, (name, layout) in enumerate(zip(sections, layouts, strict=True))
        ],
        "compareRunCharts": [
            {"uuid": f"ftn-{index}-{place}", "metricSectionId": f"ftn-{index}", "deleted": False, **chart}
            for index, charts in enumerate(sections.values())
            for place, chart in enumerate(charts)
        ],
    }


def _curve(level: str) -> dict[str, Any]:
    return {
        "type": "LINE",
        "metricKey": f"validation_curve/score_{level}",
        "xAxisKey": "metric",
        "selectedXAxisMetricKey": "alpha",
        "useGlobalXaxisKey": False,
        "lineSmoothness": 0,
        "scaleType": "linear",
    }
