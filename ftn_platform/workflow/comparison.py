"""The end of a sweep: its dials ranked, and set side by side in tables and pictures."""

from typing import Any

from ftn_platform.inference import read_weights
from ftn_platform.reporting import sweep_pictures, tables
from ftn_platform.workflow.plan import Job
from ftn_platform.workflow.products import SAMPLES


def describe(job: Job) -> dict[str, Any]:
    """A finished adaptation's result, with what a comparison needs beside it."""
    result = job.result()
    summary = {
        "variant": job.name,
        "score": result["validation"]["score"],
        "collapsed": result["validation"]["collapsed"],
        "schedule": job.pipeline.adaptation.schedule,
        "folder": str(job.folder / "model"),
    }
    if job.specialists and all(specialist.done for specialist in job.specialists):
        results = [specialist.result() for specialist in job.specialists]
        summary["specialists"] = {
            split: [own[split]["levels"][0] for own in results] for split in job.splits.named() if split != "train"
        }
    return summary | result


def rank(jobs: list[Job]) -> list[Job]:
    """Best first: by whole-path validation score, with collapsed dials last."""
    reports = {job.key: job.result()["validation"] for job in jobs}
    return sorted(jobs, key=lambda job: (reports[job.key]["collapsed"], -reports[job.key]["score"]))


def compare(ranked: list[Job]) -> dict[str, bytes]:
    """Files by name."""
    results, headline = list(map(describe, ranked)), ranked[0].task.headline
    pictures = sweep_pictures(results, [read_weights(job.folder / SAMPLES) for job in ranked])
    files = {f"{name}.png": content for name, content in pictures.items()}
    return files | {"tables.md": tables(results, headline).encode()}
