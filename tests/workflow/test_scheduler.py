import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ftn_platform.config import Sweep
from ftn_platform.training import Checkpointed, Progress
from ftn_platform.workflow.job import Failed, Finished, LeaseLost, Started, Warned, WorkerLost
from ftn_platform.workflow.leases import Leases
from ftn_platform.workflow.plan import Plan
from ftn_platform.workflow.scheduler import Scheduler


@pytest.fixture
def plan(pipeline):
    variants = {
        f"{base}{groups}": pipeline(f"base.steps={steps}", f"method.groups={groups}", "resources.retries=1")
        for base, steps in (("long", 99), ("short", 9))
        for groups in (1, 2)
    }
    return Plan(Sweep("study", variants))


@pytest.fixture
def leases(plan):
    with Leases(plan.root / "checkpoints") as leases:
        yield leases


def ready(scheduler):
    return {job.name: job for job in iter(scheduler.next_job, None)}


def test_an_adaptation_starts_as_soon_as_its_own_base_is_done(plan, leases):
    scheduler = Scheduler(plan, leases, lambda job, event: None)
    bases = ready(scheduler)
    assert list(bases) == ["base", "base of short1"]
    scheduler.handle(bases["base of short1"], Finished())
    assert list(ready(scheduler)) == ["short1", "short2"]


def test_a_lost_worker_is_retried_while_checkpoints_come_and_an_error_never_is(plan, leases):
    events = []
    scheduler = Scheduler(plan, leases, lambda job, event: events.append(type(event)))
    base, other = ready(scheduler).values()
    for _ in range(3):
        scheduler.handle(base, Checkpointed(base.checkpoints, 1))
        scheduler.handle(base, WorkerLost("gone"))
        assert scheduler.next_job() is base
    scheduler.handle(base, WorkerLost("gone"))
    scheduler.handle(other, Failed("It ran out of memory."))
    assert not ready(scheduler)
    assert scheduler.is_finished
    assert events == [Checkpointed, Warned] * 3 + [Failed] * 6


def test_a_job_that_another_sweep_has_waits_and_holds_up_no_other(plan, leases, monkeypatch):
    monkeypatch.setattr("ftn_platform.workflow.scheduler._LEASE_POLL_SECONDS", 0)
    with Leases(plan.root / "checkpoints") as elsewhere:
        assert elsewhere.acquire(plan.bases[0].training_key)
        scheduler = Scheduler(plan, leases, lambda job, event: None)
        assert list(ready(scheduler)) == ["base of short1"]
    assert list(ready(scheduler)) == ["base"]


def test_every_job_ends_once_and_after_its_base_whatever_happens(plan, leases):
    @given(st.integers(0, 2**32))
    def check(seed):
        ends, running, choose = [], [], random.Random(seed)
        scheduler = Scheduler(
            plan, leases, lambda job, event: isinstance(event, Finished | Failed) and ends.append(job)
        )
        while running := running + list(ready(scheduler).values()):
            job = running.pop(choose.randrange(len(running)))
            assert job.base is None or job.base in ends
            scheduler.handle(job, choose.choice([Finished(), Failed(""), WorkerLost(""), LeaseLost()]))
        assert scheduler.is_finished
        assert sorted(job.name for job in ends) == sorted(job.name for job in plan.jobs)

    check()


def test_a_failed_base_fails_its_adaptations(pipeline, sweep):
    outcome = sweep({"one": pipeline("base.learning_rate=1e30")})
    assert (outcome.models, outcome.failures["one"]) == ([], "Its base failed.")


def test_a_job_whose_lease_is_lost_stops_and_the_sweep_goes_on(pipeline, sweep, monkeypatch):
    events = []

    def watch(job, event):
        events.append(event)
        lost = isinstance(event, Progress) and not any(isinstance(each, Warned) for each in events)
        monkeypatch.setattr(Leases, "holds", lambda self, name: not lost)

    assert len(sweep({"one": pipeline()}, watch=watch).models) == 1
    assert [type(event) for event in events if not isinstance(event, Progress)][:3] == [Started, Warned, Started]
