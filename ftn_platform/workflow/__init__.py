"""Base → adapt → calibrate → register: the work that `ftn train` and `ftn sweep` share."""

from ftn_platform.recipe import resolve
from ftn_platform.workflow.events import Emit, Event, Failed, Finished, Started
from ftn_platform.workflow.launched import follow, leading
from ftn_platform.workflow.phases import adapt_and_calibrate
from ftn_platform.workflow.plan import Job, Plan, make_plan
from ftn_platform.workflow.sweep import Execute, Outcome, run_sweep
from ftn_platform.workflow.tracker import Tracker, Untracked
from ftn_platform.workflow.validation import Validation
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
    "adapt_and_calibrate",
    "follow",
    "leading",
    "make_plan",
    "resolve",
    "run_job",
    "run_sweep",
]
