import pytest

from ftn_platform.config import Sweep
from ftn_platform.errors import UserError
from ftn_platform.workflow.plan import Plan


@pytest.fixture
def job(pipeline):
    return lambda *overrides: Plan(Sweep("study", {"one": pipeline(*overrides)})).adaptations[0]


@pytest.mark.parametrize(
    "change",
    ["seed=1", "base.steps=31", "network.blocks=2", "task.levels=[25,80]", "task.clip=false", "data.patch=24"],
)
def test_what_changes_the_base_changes_both_keys(job, change):
    assert job(change).base.training_key != job().base.training_key
    assert job(change).training_key != job().training_key


@pytest.mark.parametrize("change", ["task.levels=[20,50]", "method.groups=2", "adaptation.schedule=ends"])
def test_what_changes_only_the_adaptation_keeps_the_base(job, change):
    assert job(change).base.key == job().base.key
    assert job(change).training_key != job().training_key


@pytest.mark.parametrize(
    "change",
    ["name=other", "resources.workers=2", "method.depth=2", "training.validations=1", "data.pool=1MB", "data.pool=8GB"],
)
def test_what_changes_no_result_changes_no_key(job, change):
    assert job(change).key == job().key


def test_other_test_images_are_scored_without_training_again(job):
    assert job("data.test=sample:test").training_key == job().training_key
    assert job("data.test=sample:test").key != job().key


def test_other_training_images_make_another_base(job):
    assert job("data.train=sample:train").base.training_key != job().base.training_key


def test_variants_share_a_base_and_twins_run_once(pipeline):
    variants = {"a": pipeline(), "b": pipeline("method.groups=2"), "twin": pipeline(), "c": pipeline("seed=1")}
    plan = Plan(Sweep("study", variants))
    assert [(job.name, job.base.name) for job in plan.adaptations] == [("a", "base"), ("b", "base"), ("c", "base of c")]


def test_variants_whose_scores_cannot_be_compared_are_refused(pipeline):
    with pytest.raises(UserError, match="cannot be ranked"):
        Plan(Sweep("study", {"a": pipeline(), "b": pipeline("task.levels=[20,30]")}))


def test_a_pool_that_cannot_hold_the_set_changes_the_batches_and_the_key(job):
    assert job("data.pool=30kB").base.training_key != job().base.training_key


def test_work_that_the_first_release_stored_with_a_larger_pool_keeps_its_key(job, workspace):
    (workspace / "checkpoints" / "dcde8369caf5f072").mkdir(parents=True)
    assert job("data.pool=8GB", "data.train=sample:train").base.training_key == "dcde8369caf5f072"
