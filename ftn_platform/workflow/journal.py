"""Turning the events and results of a sweep's jobs into runs and registered versions.

Only the launching process talks to the tracker, so workers need neither its library nor its credentials.
"""

import json
from collections import defaultdict
from contextlib import suppress
from typing import Any

from ftn_platform import storage
from ftn_platform.config import flatten
from ftn_platform.inference import read_weights
from ftn_platform.methods import METHODS
from ftn_platform.reporting import job_pictures, report_page
from ftn_platform.training import Checkpointed, Progress
from ftn_platform.workflow.events import Event, Failed, Finished, Started
from ftn_platform.workflow.plan import Job, Plan
from ftn_platform.workflow.products import SAMPLES
from ftn_platform.workflow.tracker import Tracker
from ftn_platform.workflow.validation import Validation

_SPLITS = ("validation", "test")


class Journal:
    """A parent run for the sweep and a child for each job. Opened again, it continues the same runs."""

    def __init__(self, plan: Plan, tracker: Tracker) -> None:
        self._plan, self._tracker = plan, tracker
        self._running: set[str] = set()
        self.runs: dict[str, str] = {}
        """Run ids, by job key."""
        self.addresses: dict[str, str] = {}
        """The finished adaptations' model addresses, by job key."""
        self.failures: dict[str, str] = {}
        """Reasons, by job key."""
        self.parent, _ = tracker.open(plan.key, plan.name)
        tracker.set_status(self.parent, "RUNNING")
        first, *others = (_parameters(job) for job in plan.adaptations)
        shared = {key: value for key, value in first.items() if all(other.get(key) == value for other in others)}
        tracker.describe(self.parent, shared, {"ftn.role": "sweep", **_fingerprints(plan.adaptations[0])})

    def record(self, job: Job, event: Event) -> None:
        match event:
            case Started(device):
                self._open(job)
                self._tracker.describe(self.runs[job.key], {}, {"ftn.device": device})
                self._set_status(job, "RUNNING")
            case Progress(step, metrics) if metrics:
                self._tracker.log(self.runs[job.key], {step: metrics})
            case Checkpointed(path):
                with suppress(FileNotFoundError):  # Newer ones have replaced it, and their events follow.
                    self._tracker.attach(self.runs[job.key], "checkpoints/latest.safetensors", path.read_bytes())
            case Finished(reused):
                self._publish(job, reused)
            case Failed(reason):
                self.failures[job.key] = reason
                self._open(job)
                self._tracker.describe(self.runs[job.key], {}, {"ftn.error": reason[-4000:]})
                self._set_status(job, "FAILED")

    def conclude(self, ranking: list[dict[str, Any]], files: dict[str, bytes]) -> None:
        if ranking:
            best = ranking[0]
            self._tracker.describe(self.parent, {}, {"ftn.best": best["variant"], "ftn.best_model": best["uri"]})
            self._tracker.log(self.parent, {0: {"best_score": best["score"]}})
            self._tracker.attach(self.parent, "ranking.json", json.dumps(ranking, indent=1).encode())
            self._tracker.attach(self.parent, "report.html", self._report(ranking, files).encode())
        for name, content in files.items():
            self._tracker.attach(self.parent, name, content)
        self.close("FAILED" if self.failures else "FINISHED")

    def close(self, status: str) -> None:
        for run in [*self._running, self.parent]:
            self._tracker.set_status(run, status)

    def _report(self, ranking: list[dict[str, Any]], files: dict[str, bytes]) -> str:
        jobs = {job.name: job for job in self._plan.adaptations}
        ranked = [jobs[model["variant"]] for model in ranking]
        samples = [read_weights(job.folder / SAMPLES) for job in ranked]
        failures = {job.name: self.failures[job.key] for job in self._plan.jobs if job.key in self.failures}
        return report_page(self._plan.name, ranking, samples, ranked[0].task.headline, files, failures)

    def _open(self, job: Job) -> bool:
        """Returns whether the job's run has already finished."""
        key = storage.fingerprint([self._plan.key, job.key])
        run, finished = self._tracker.open(key, job.name, self.parent)
        if not finished and job.key not in self.runs:
            role = {"ftn.role": "adaptation" if job.base else job.name.split()[0], "ftn.job": job.key}
            self._tracker.describe(run, _parameters(job) | _shape(job), role | _fingerprints(job))
            self._tracker.attach(run, "pipeline.json", job.pipeline.model_dump_json(indent=1).encode())
        self.runs[job.key] = run
        return finished

    def _set_status(self, job: Job, status: str) -> None:
        run = self.runs[job.key]
        self._tracker.set_status(run, status)
        (self._running.add if status == "RUNNING" else self._running.discard)(run)

    def _publish(self, job: Job, reused: bool) -> None:
        finished = self._open(job)
        run, result = self.runs[job.key], job.result()
        has_model = job.base and "stopped_at" not in result
        if job.base and has_model:
            description, tags = _version_notes(job, job.base, result)
            self.addresses[job.key] = self._tracker.register(run, job.key, job.folder / "model", description, tags)
        if finished:
            return
        self._tracker.log(run, _metrics(result))
        self._tracker.attach(run, "result.json", json.dumps(result, indent=1).encode())
        if has_model:
            for name, content in job_pictures(result, read_weights(job.folder / SAMPLES)).items():
                self._tracker.attach(run, f"pictures/{name}.png", content)
        origin = {"ftn.reused": str(reused).lower(), "ftn.code_version": result["code_version"]}
        protocols = {
            f"ftn.protocol.{split}": json.dumps(result[split]["protocol"]) for split in filter(result.get, _SPLITS)
        }
        self._tracker.describe(run, {}, origin | protocols)
        self._set_status(job, "FINISHED")


def _parameters(job: Job) -> dict[str, str]:
    values = job.pipeline.model_dump(mode="json", exclude=None if job.base else {"method", "adaptation"})
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in flatten(values).items()}


def _shape(job: Job) -> dict[str, str]:
    """Axes that every method has a value on, as a parallel-coordinates plot drops a run that lacks one."""
    if not job.base:
        return {}
    method = job.pipeline.method.model_dump()
    counts = {key: str(method.get(key, 0)) for key in ("groups", "depth")}
    return {"method": method["name"], **counts, "spatial": "yes" if method.get("spatial") else "no"}


def _fingerprints(job: Job) -> dict[str, str]:
    return {f"ftn.data.{name}": images.fingerprint for name, images in job.splits.named().items()}


def _metrics(result: dict[str, Any]) -> dict[int, dict[str, float]]:
    """The figures at step 0, and the α-curves at step 100·α with an `alpha` metric, as steps are integers."""
    steps: dict[int, dict[str, float]] = defaultdict(dict)
    steps[0] = _numbers(result)
    for split in filter(result.get, _SPLITS):
        steps[0] |= {f"{split}/{name}": value for name, value in _numbers(result[split]).items()}
        for row in result[split]["levels"]:
            level = f"{row['level']:g}".replace("+", "")
            figures = row.keys() - {"level", "curve"}
            steps[0] |= {f"{split}/{name}_{level}": row[name] for name in figures}
            for point in row.get("curve", ()):
                curves = {f"{split}_curve/{name}_{level}": point[name] for name in point.keys() - {"alpha"}}
                steps[round(100 * point["alpha"])] |= {"alpha": point["alpha"], **curves}
    return steps


def _numbers(values: dict[str, Any]) -> dict[str, float]:
    return {name: float(value) for name, value in values.items() if isinstance(value, int | float)}


def _version_notes(job: Job, base: Job, result: dict[str, Any]) -> tuple[str, dict[str, str]]:
    pipeline, task, validation = job.pipeline, job.task, result["validation"]
    first, second = (f"{level:g}" for level in task.levels)
    scores = {f"{split}_score": f"{result[split]['score']:.3f}" for split in filter(result.get, _SPLITS)}
    per_level = ", ".join(f"{row[task.headline]:.2f} at {row['level']:g}" for row in validation["levels"])
    description = (
        f"{METHODS.resolve(pipeline.method).label} on {pipeline.network.name}, for {task.name} from level {first} "
        f"to {second}, schedule {pipeline.adaptation.schedule}.{' It has collapsed.' * validation['collapsed']}\n\n"
        f"Whole-path validation score {scores['validation_score']}; {task.headline} {per_level}.\n\n"
        f"Adapted for {job.steps} steps on {len(job.splits.train)} images, from base {base.training_key}."
    )
    sources = {
        f"{split}_data": getattr(pipeline.data, split) or "held out of train_data" for split in job.splits.named()
    }
    tags = {
        "variant": job.name,
        "task": task.name,
        "levels": f"{first} to {second}",
        "collapsed": str(validation["collapsed"]).lower(),
        "ftn.base": base.training_key,
    }
    return description, tags | scores | sources | _fingerprints(job) | Validation.of(job).tags()
