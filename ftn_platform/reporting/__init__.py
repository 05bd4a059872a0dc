"""Pictures, tables and the report, made from the results of jobs."""

from ftn_platform.reporting.figures import job_pictures, sweep_pictures
from ftn_platform.reporting.page import MAX_SHOWN, report_page
from ftn_platform.reporting.tables import Result, Samples, do_nothing, reported_split, tables

__all__ = [
    "MAX_SHOWN",
    "Result",
    "Samples",
    "do_nothing",
    "job_pictures",
    "report_page",
    "reported_split",
    "sweep_pictures",
    "tables",
]
