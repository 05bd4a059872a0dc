"""What `ftn sweep` and `ftn train` show while their jobs run, and afterwards."""

import logging
import shlex
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from ftn_platform.cli.reply import Reply, table
from ftn_platform.errors import UserError
from ftn_platform.progress import StepBars
from ftn_platform.reporting import do_nothing, reported_split
from ftn_platform.training import Progress, Resumed
from ftn_platform.version import code_version
from ftn_platform.workflow.job import Event, Failed, Finished, Started, Warned
from ftn_platform.workflow.plan import Job, Plan
from ftn_platform.workflow.recorder import Outcome, Tracker, Untracked
from ftn_platform.workflow.results import read_result
from ftn_platform.workflow.scheduler import Scheduler, run_sweep

log = logging.getLogger(__name__)


def open_tracker(plan: Plan, untracked: bool = False) -> Tracker:
    if not untracked:
        from ftn_platform.tracking import MlflowTracker

        return MlflowTracker(plan.name)
    if any(job.pipeline.promote for job in plan.adaptations):
        raise UserError("promote=true needs the model registry. Leave out --untracked, or set promote=false.")
    return Untracked()


def run_and_rank(plan: Plan, execute: Callable[[Scheduler], object], tracker: Tracker) -> Reply:
    with StepBars() as bars:

        def watch(job: Job, event: Event) -> None:
            match event:
                case Started(device):
                    bars.say(job.name, f"{job.steps} steps on {device}" if job.steps else "scoring the checkpoint")
                case Resumed(step):
                    bars.say(job.name, f"going on from its checkpoint at step {step}")
                case Progress(step, metrics):
                    bars.advance(job.name, step, job.steps, metrics)
                case Finished(reused):
                    result = read_result(job)
                    score = result["validation"]["score"]
                    if reused and result["code_version"] != code_version():
                        bars.say(job.name, "was trained by another version of the code. A new seed trains it again.")
                    end = f"stopped early at step {result['stopped_at']}" if "stopped_at" in result else "done"
                    bars.say(job.name, f"{'reused' if reused else end}, validation score {score:.2f}")
                case Warned(text):
                    bars.say(job.name, text)
                case Failed(reason):
                    bars.say(job.name, f"failed. {reason}")

        outcome = run_sweep(plan, execute, tracker, watch)
    document, parts = asdict(outcome), _ranking(plan, outcome) if outcome.models else []
    if outcome.models and outcome.run_id:
        parts += _comparing(outcome)
        if any(job.pipeline.promote for job in plan.adaptations if job.name == outcome.models[0]["variant"]):
            from ftn_platform.cli.promote import promote_winner

            # A refusal is the gate doing its job, so the sweep has not failed.
            promotion = promote_winner(outcome.models[0]["uri"])
            document["promotion"] = promotion.document
            parts += ["", *promotion.parts]
        else:
            parts.append(f"  ftn promote {shlex.quote(outcome.models[0]['uri'])}")
    if outcome.failures:
        parts.append(f"Failed: {', '.join(outcome.failures)}. The same command again tries only those.")
    return Reply(document, parts, failed=bool(outcome.failures))


def _ranking(plan: Plan, outcome: Outcome) -> list[Any]:
    pipeline, best = plan.adaptations[0].pipeline, outcome.models[0]
    task = plan.adaptations[0].task
    split = reported_split(outcome.models)
    levels = [f"{row['level']:g}" for row in best[split]["levels"]]
    rows = [
        [
            model["variant"] + (" (collapsed)" if model["collapsed"] else ""),
            model["schedule"],
            f"{model['score']:.2f}",
            *(f"{row[task.headline]:.2f}" for row in model[split]["levels"]),
            model["uri"],
        ]
        for model in outcome.models
    ]
    if specialists := best.get("specialists"):
        rows.append(["specialists", "", "", *(f"{row[task.headline]:.2f}" for row in specialists[split]), ""])
    if nothing := do_nothing(outcome.models, task.headline):
        rows.append(["do nothing", "", nothing[0], *nothing[1], ""])
    uri, middle = shlex.quote(best["uri"]), f"{task.level_at(0.5):g}"
    return [
        f"\nRanked by whole-path score on the validation images. Under each level: {split} {task.headline}.",
        table(["variant", "schedule", "score", *levels, "model"], rows, text=("variant", "schedule", "model")),
        f"Tables and pictures: {outcome.comparison}",
        "Next:",
        f"  ftn apply {uri} PHOTO.png --level {middle} -o out.png",
        f"  ftn evaluate {uri} {shlex.quote(pipeline.data.test or ('PAIRS' if task.folders else 'CLEAN_PHOTOS'))}",
    ]


def _comparing(outcome: Outcome) -> list[str]:
    from ftn_platform.tracking import save_view

    try:
        link = save_view(outcome.run_id, outcome.models)
    except UserError as error:  # The models are registered, and the same command again would add the view.
        log.warning("The view for the MLflow UI was not saved. %s", error)
        link = None
    return [f"  ftn report {shlex.quote(outcome.name)}", f"  {link or 'ftn ui'}"]
