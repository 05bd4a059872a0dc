"""Base → adapt → calibrate → register: the work that `ftn train` and `ftn sweep` share, and the promotion gate."""

from ftn_platform.recipe import resolve
from ftn_platform.workflow.events import Emit, Event, Failed, Finished, Started
from ftn_platform.workflow.gate import Verdict, judge
from ftn_platform.workflow.launched import follow, leading
from ftn_platform.workflow.phases import adapt_and_calibrate
from ftn_platform.workflow.plan import Job, Plan, make_plan
from ftn_platform.workflow.sweep import Execute, Outcome, run_sweep
from ftn_platform.workflow.tracker import Tracker, Untracked
from ftn_platform.workflow.validation import Validation, other_images
from ftn_platform.workflow.worker import run_job

__all__ = [
    "Emit",
    "Event",
    "Execute",
    "Failed",
    "Finished",
    "Job",
    "Outcome",
    "Plan",
    "Started",
    "Tracker",
    "Untracked",
    "Validation",
    "Verdict",
    "adapt_and_calibrate",
    "follow",
    "judge",
    "leading",
    "make_plan",
    "other_images",
    "resolve",
    "run_job",
    "run_sweep",
]
