"""Recording a sweep: runs, metrics and registered versions as the jobs go, and the ranking at the end.

Only the launching process talks to the tracker, so workers need neither its library nor its credentials.
"""

import json
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from queue import Queue
from typing import Any, Protocol, Self

from upath import UPath

from ftn_platform import storage
from ftn_platform.config import flatten
from ftn_platform.methods import METHODS
from ftn_platform.reporting import MAX_SHOWN, Result, Samples, job_pictures, report_page, sweep_pictures, tables
from ftn_platform.training import Checkpointed, Profiled, Progress
from ftn_platform.workflow.job import Event, Failed, Finished, Logged, Started, Warned
from ftn_platform.workflow.plan import Job, Plan
from ftn_platform.workflow.results import SAMPLES, has_model, read_result, read_tensors
from ftn_platform.workflow.validation import Validation

_SPLITS = ("validation", "test")
_CLOSING_SECONDS = 20
_MAX_LOG_BYTES = 1_000_000

log = logging.getLogger(__name__)


class Tracker(Protocol):
    """What a sweep needs of an experiment tracker. `tracking.MlflowTracker` says what each call does."""

    def open(self, key: str, name: str, parent: str | None = None) -> tuple[str, bool]: ...
    def describe(self, run: str, parameters: Mapping[str, str], tags: Mapping[str, str]) -> None: ...
    def log(self, run: str, steps: Mapping[int, Mapping[str, float]]) -> None: ...
    def attach(self, run: str, name: str, content: bytes) -> None: ...
    def set_status(self, run: str, status: str) -> None: ...
    def register(self, run: str, key: str, folder: UPath, description: str, tags: Mapping[str, str]) -> str: ...


class Untracked:
    """Records nothing. A model's address is its folder."""

    def open(self, key: str, name: str, parent: str | None = None) -> tuple[str, bool]:
        return "", False

    def register(self, run: str, key: str, folder: UPath, description: str, tags: Mapping[str, str]) -> str:
        return str(folder)

    describe = log = attach = set_status = staticmethod(lambda *arguments, **options: None)


@dataclass(frozen=True)
class Outcome:
    name: str
    run_id: str
    models: list[dict[str, Any]]
    """Best first."""
    failures: dict[str, str]
    """Reasons, by job name."""
    comparison: str
    """The folder of the sweep's tables and pictures."""


class Recorder:
    """A parent run for the sweep and a child for each job. Opened again, it continues the same runs.

    Records wait in a queue for a thread of their own, so that training goes on while the tracker is down.
    """

    def __init__(self, plan: Plan, tracker: Tracker) -> None:
        self._plan, self._tracker, self._started = plan, tracker, time.strftime("%Y%m%d-%H%M%S", time.gmtime())
        self._runs: dict[str, str] = {}
        self._running: dict[str, Job] = {}
        self._addresses: dict[str, str] = {}
        self._failures: dict[str, str] = {}
        self._logs: dict[str, dict[int, bytes]] = defaultdict(dict)
        self._queue = Queue[Callable[[], None] | None]()
        self._error: Exception | None = None
        # An executor's thread would keep an interrupted process alive for as long as an outage lasts.
        self._thread = threading.Thread(target=self._deliver, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        self._queue.put(self._open_parent)
        return self

    def __exit__(self, kind: object, error: BaseException | None, *_: object) -> None:
        if error:
            self._queue.put(partial(self._close, "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED"))
        self._queue.put(None)
        self._thread.join(_CLOSING_SECONDS)

    def record(self, job: Job, event: Event) -> None:
        self._queue.put(partial(self._record, job, event))

    def conclude(self) -> Outcome:
        """Waits for every record, and ranks the dials by their validation score, with collapsed ones last."""
        self._queue.join()
        if self._error:
            raise self._error
        plan, tracker = self._plan, self._tracker
        jobs = {job.name: job for job in plan.adaptations if job.key in self._addresses}
        models = sorted(map(self._summary, jobs.values()), key=lambda model: (model["collapsed"], -model["score"]))
        folder = plan.root / "comparisons" / f"{plan.name}-{plan.key[:8]}"
        if models:
            samples = [read_tensors(jobs[model["variant"]], SAMPLES) for model in models[:MAX_SHOWN]]
            headline = plan.adaptations[0].task.headline
            attach_comparison(tracker, self._parent, plan.name, models, samples, headline, self._failures, folder)
        self._close("FAILED" if self._failures else "FINISHED")
        return Outcome(plan.name, self._parent, models, self._failures, str(folder))

    def _deliver(self) -> None:
        while call := self._queue.get():
            try:
                call()
            except Exception as error:
                if not self._error:
                    log.error("A record could not be stored. Training goes on, and the command will fail. %s", error)
                self._error = self._error or error
            self._queue.task_done()

    def _record(self, job: Job, event: Event) -> None:
        match event:
            case Started(device):
                self._open(job)
                self._tracker.describe(self._runs[job.key], {}, {"ftn.device": device})
                self._set_status(job, "RUNNING")
            case Progress(step, metrics) if metrics:
                self._tracker.log(self._runs[job.key], {step: metrics})
            case Checkpointed(path):
                self._tracker.describe(self._runs[job.key], {}, {"ftn.checkpoint": str(path)})
                self._send_logs(job)
            case Profiled(trace):
                self._tracker.attach(self._runs[job.key], "profile/trace.json.gz", trace)
            case Logged(rank, text):
                self._logs[job.key][rank] = (self._logs[job.key].get(rank, b"") + text)[-_MAX_LOG_BYTES:]
            case Warned() if job.key in self._runs:
                self._send_logs(job)
            case Finished(reused):
                self._publish(job, reused)
            case Failed(reason):
                self._failures[job.name] = reason
                self._open(job)
                self._tracker.describe(self._runs[job.key], {}, {"ftn.error": reason[-4000:]})
                self._set_status(job, "FAILED")

    def _open_parent(self) -> None:
        self._parent, _ = self._tracker.open(self._plan.key, self._plan.name)
        self._tracker.set_status(self._parent, "RUNNING")
        first, *others = map(_parameters, self._plan.adaptations.copy())
        shared = {key: value for key, value in first.items() if all(other.get(key) == value for other in others)}
        self._tracker.describe(self._parent, shared, {"ftn.role": "sweep", **_fingerprints(self._plan.adaptations[0])})

    def _open(self, job: Job) -> bool:
        """Returns whether the job's run has already finished."""
        if job.key in self._runs:
            return False
        run, finished = self._tracker.open(storage.fingerprint([self._plan.key, job.key]), job.name, self._parent)
        self._runs[job.key] = run
        if not finished:
            role = {"ftn.role": "adaptation" if job.base else job.name.split()[0], "ftn.job": job.key}
            self._tracker.describe(run, _parameters(job) | _shape(job), role | _fingerprints(job))
            self._tracker.attach(run, "pipeline.json", job.pipeline.model_dump_json(indent=1).encode())
        return finished

    def _publish(self, job: Job, reused: bool) -> None:
        finished = self._open(job)
        run, result = self._runs[job.key], read_result(job)
        if job.base and has_model(job, result):
            description, tags = _version_notes(job, job.base, result)
            self._addresses[job.key] = self._tracker.register(run, job.key, job.folder / "model", description, tags)
        if finished:
            return
        attach_result(self._tracker, run, result, read_tensors(job, SAMPLES) if has_model(job, result) else None)
        if not reused and (checkpoint := max(job.checkpoints.glob("step-*.safetensors"), default=None)):
            self._tracker.attach(run, "checkpoints/latest.safetensors", checkpoint.read_bytes())
        origin = {"ftn.reused": str(reused).lower(), "ftn.code_version": result["code_version"]}
        protocols = {
            f"ftn.protocol.{split}": json.dumps(result[split]["protocol"]) for split in filter(result.get, _SPLITS)
        }
        self._tracker.describe(run, {}, origin | protocols)
        self._set_status(job, "FINISHED")

    def _send_logs(self, job: Job) -> None:
        for rank, text in self._logs.get(job.key, {}).items():
            self._tracker.attach(self._runs[job.key], f"logs/{self._started}-worker-{rank}.txt", text)

    def _set_status(self, job: Job, status: str) -> None:
        self._running[job.key] = job
        if status != "RUNNING":
            self._send_logs(job)
            self._logs.pop(job.key, None)
            del self._running[job.key]
        self._tracker.set_status(self._runs[job.key], status)

    def _close(self, status: str) -> None:
        for job in list(self._running.values()):
            self._set_status(job, status)
        self._tracker.set_status(self._parent, status)

    def _summary(self, job: Job) -> dict[str, Any]:
        """A finished adaptation's result, with what a comparison needs beside it."""
        result = read_result(job)
        summary = {
            "uri": self._addresses[job.key],
            "run_id": self._runs[job.key],
            "variant": job.name,
            "score": result["validation"]["score"],
            "collapsed": result["validation"]["collapsed"],
            "schedule": job.pipeline.adaptation.schedule,
            "folder": str(job.folder / "model"),
        }
        if job.specialists and not any(specialist.name in self._failures for specialist in job.specialists):
            results = list(map(read_result, job.specialists))
            summary["specialists"] = {
                split: [own[split]["levels"][0] for own in results] for split in filter(result.get, _SPLITS)
            }
        return summary | result


def attach_result(tracker: Tracker, run: str, result: dict[str, Any], samples: Samples | None) -> None:
    """Logs a result's metrics and, with a dial's `samples`, its pictures."""
    tracker.log(run, _metrics(result))
    tracker.attach(run, "result.json", json.dumps(result, indent=1).encode())
    for name, content in job_pictures(result, samples).items() if samples else ():
        tracker.attach(run, f"pictures/{name}.png", content)


def attach_comparison(
    tracker: Tracker,
    run: str,
    name: str,
    models: Sequence[Result],
    samples: Sequence[Samples],
    headline: str,
    failures: Mapping[str, str],
    folder: UPath | None = None,
) -> None:
    """Logs the tables, pictures and report of ranked `models`. The tables and pictures also go into `folder`."""
    files = {f"{title}.png": content for title, content in sweep_pictures(models, samples).items()}
    files["tables.md"] = tables(models, headline).encode()
    if folder is not None:
        for file, content in files.items():
            storage.write_atomically(folder / file, content)
    files["report.html"] = report_page(name, run, models, samples, headline, files, failures).encode()
    files["ranking.json"] = json.dumps(models, indent=1).encode()
    for file, content in files.items():
        tracker.attach(run, file, content)
    tracker.describe(run, {}, {"ftn.best": models[0]["variant"], "ftn.best_model": models[0]["uri"]})
    tracker.log(run, {0: {"best_score": models[0]["score"]}})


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
    """The final metrics at step 0, and the α-curves at step 100·α with an `alpha` metric, as steps are integers."""
    steps: dict[int, dict[str, float]] = defaultdict(dict)
    steps[0] = _numbers(result)
    for split in filter(result.get, _SPLITS):
        steps[0] |= {f"{split}/{name}": value for name, value in _numbers(result[split]).items()}
        for row in result[split]["levels"]:
            level = f"{row['level']:g}".replace("+", "")
            names = row.keys() - {"level", "curve"}
            steps[0] |= {f"{split}/{name}_{level}": row[name] for name in names}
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
    origin = f"Adapted for {job.steps} steps on {len(job.splits.train)} images" if job.steps else "Blended untrained"
    description = (
        f"{METHODS.resolve(pipeline.method).label} on {pipeline.network.name}, for {task.name} from level {first} "
        f"to {second}, schedule {pipeline.adaptation.schedule}.{' It has collapsed.' * validation['collapsed']}\n\n"
        f"Whole-path validation score {scores['validation_score']}; {task.headline} {per_level}.\n\n"
        f"{origin}, from base {base.training_key}."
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
    return description, tags | scores | sources | _fingerprints(job) | Validation.of(pipeline, job.splits).tags()
