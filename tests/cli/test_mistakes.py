import pytest

APPLY = ("apply", "dial", "sample.png", "-o", "out.png")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("sweep", "quickstart", "base.stepz=3"), "Did you mean 'base.steps'?"),
        (("sweep", "quickstart", "method.group=3"), "Did you mean 'method.groups'?"),
        (("train", "quickstart", "task.level=[1,2]"), "Did you mean 'task.levels'?"),
        (("train", "quickstart", "task.levels=[20,20]"), "two different levels"),
        (("train", "quickstart", "task.levels=[20]"), "too few values"),
        (("train", "quickstart", "task.levels=20,50"), "task.levels=[20,50]"),
        (("train", "quickstart", "evaluation.metrics=[lpis]"), "Did you mean 'lpips'?"),
        (("train", "super-resolution-small", "task.scale=2"), "Set network.scale=2"),
        (("train", "style-small", "task.styles=[a.png,b.png]"), "a.png does not exist"),
        (("sweep", "quickstart", "data.train=nowhere"), "nowhere does not exist"),
        (("train", "quickstart", "data.test=nowhere"), "data.test: "),
        (("sweep", "quickstart", "resources.workers=3"), "a multiple of 3"),
        (("sweep", "quickstart", "resources.workers=2", "resources.gpus_per_worker=0.5"), "cannot share a GPU"),
        (("train", "quickstart", "data.batch=16", "resources.workers=16", "resources.gpus_per_worker=1"), "16 GPU"),
        (("train", "quickstart", "task.levels=[20,", "80]"), "without spaces"),
        (("train", "pretrained", "data.train=sample:train"), "Pass network.checkpoint="),
        (("sweep", "pretrained"), "Run it with `ftn train`"),
        (("evaluate", "dial", "sample:test", "evaluation.levels=3"), "--levels"),
        (("sweep", "missing.yaml"), "no sweep file"),
        (("shards", "nowhere", "out"), "does not exist"),
        (("evaluate", "dial", "nowhere"), "does not exist"),
        (("evaluate", "nowhere", "sample:test"), "not a saved model"),
        (("evaluate", "models:/x/1", "sample:test"), "There are no runs"),
        (("evaluate", "dial", "sample:test", "--levels", "20,999"), "less than or equal to 255"),
        (("evaluate", "dial", "sample:test", "task.clipp=false"), "Did you mean 'task.clip'?"),
        ((*APPLY, "--alpha", "1.5"), "α must be from -1 to 1"),
        ((*APPLY, "--alpha", "35"), "use --level"),
        ((*APPLY, "--alpha", "nan"), "α is from 0 to 1"),
        ((*APPLY, "--level", "85"), "from 0 to 80"),
        ((*APPLY, "--alpha-map", "nowhere.png"), "cannot be read"),
        ((*APPLY, "--alpha-map", ""), "the path is empty"),
        (("train", "quickstart", "base.lr=1e-4"), "Did you mean 'base.learning_rate'?"),
        (APPLY, "--alpha --level --alpha-map is required"),
        (("ui",), "There are no runs"),
    ],
)
def test_a_mistake_gets_a_short_message_and_status_2_before_any_work(cli, dial, photos, tmp_path, arguments, message):
    dial.save("dial")
    (tmp_path / "sample.png").write_bytes((photos / "test" / "0.png").read_bytes())
    answer = cli(*arguments)
    assert (answer.status, answer.out) == (2, "")
    assert message in answer.err
    assert len(answer.err.splitlines()) <= 5
    assert sorted(path.name for path in tmp_path.iterdir()) == ["dial", "sample.png"]


def test_help_and_a_misspelt_key_do_not_wait_for_torch(python):
    code = "import sys, ftn_platform.cli as c; c.main(['sweep', 'quickstart', 'sead=1']); print('torch' in sys.modules)"
    assert python("-c", code).out.strip() == "False"
