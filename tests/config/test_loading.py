from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ftn_platform.config import Phase, flatten, load_pipeline, load_sweep, override, parse_overrides, validate
from ftn_platform.errors import UserError
from ftn_platform.recipe import resolve

PLAIN = "data:\n  train: photos\nbase:\n  steps: 100000\n  learning_rate: 0.0001\n"


def written(text, name="mine.yaml", encoding="utf-8"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text.encode(encoding))
    return name


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (PLAIN.replace("0.0001", "1e-4"), "utf-8"),
        (PLAIN.replace("100000", "100_000"), "utf-8"),
        (PLAIN.replace("100000", "1e5"), "utf-8"),
        (PLAIN.replace("\n", "\r\n"), "utf-8-sig"),
        (PLAIN, "utf-16"),
        (PLAIN + "training:\n  # compile: true\n", "utf-8"),
        ("data.train: photos\nbase.steps: 100000\nbase.learning_rate: 1e-4\n", "utf-8"),
    ],
)
def test_a_file_as_people_type_it_equals_the_plain_one(text, encoding):
    expected = load_pipeline(written(PLAIN), {})
    assert (expected.base.steps, expected.base.learning_rate, expected.name) == (100_000, 1e-4, "mine")
    assert load_pipeline(written(text, encoding=encoding), {}) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN + "  steps: 5\n", 'line 6: found duplicate key "steps"'),
        (PLAIN + "base.steps: 5\n", "base.steps is set twice"),
        (PLAIN.replace("  train", "\ttrain"), "line 2.*not tabs"),
        (PLAIN.replace("steps: ", "steps:\xa0"), "no-break spaces"),
        (PLAIN + "seed: 2024-13-01\n", "month must be"),
        ("", "must hold `key: value` lines"),
        ("seed: 1\n", "data.train is not set"),
        (PLAIN + "seed: !!python/object/apply:os.getpid []\n", "could not determine a constructor"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(text, message):
    with pytest.raises(UserError, match=message):
        load_pipeline(written(text), {})


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("base.step=3", "Unknown key 'base.step'. Did you mean 'base.steps'?"),
        ("adaption.steps=3", "Did you mean 'adaptation.steps'?"),
        ("steps=3", "Did you mean 'base.steps'?"),
        ("data.batch=0", "data.batch: Input should be greater than 0, but it is 0"),
        ("base.learning_rate=.nan", "finite"),
        ("base.steps", "Write KEY=VALUE"),
        ("base=3", "base is a section"),
        ("base.steps.x=3", "base.steps is set to a value"),
        ("adaptation.schedule=both", "'ends' or 'path'"),
        ("name=a/b", "cannot name a registered model"),
    ],
)
def test_a_faulty_override_is_refused_with_the_cure(argument, message):
    with pytest.raises(UserError) as caught:
        load_pipeline("quickstart", parse_overrides([argument]))
    assert message in str(caught.value)


@pytest.mark.parametrize("in_file", [False, True])
@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("base.steps", "20.000", "base.steps: 20.000 is ambiguous.*20000"),
        ("base.steps", "'20.000'", "ambiguous"),
        ("base.steps", "1.000.000", "1000000"),
        ("base.steps", "20,000", "no commas"),
        ("network.blocks", "1.000", "network.blocks: 1.000 is ambiguous"),
        ("base.steps", "true", "base.steps: it takes a number, not true"),
        ("base.learning_rate", "True", "takes a number"),
        ("base.clip_norm", "true", "takes a number"),
        ("task.levels", "[false,50]", "task.levels: it takes a number, not false"),
        ("task.levels", "[1,000]", "one number or two"),
        ("method.groups", "true", "takes a number"),
        ("data.pool", "true", "takes a number"),
        *(("data.pool", size, "not a clear size") for size in ("1,5GB", "1.500MB", "1 500 MB", "2GB+1", "1.5.0GB")),
        ("data.pool", "1.5", "1.5GB"),
        ("data.train", "~", "data.train cannot be unset"),
        ("storage", "false", "./false"),
        ("storage", "$SCRATCH/ftn", "not expanded"),
        ("storage", "s3:/bucket", "two slashes"),
    ],
)
def test_a_value_that_could_be_misread_is_refused(key, text, message, in_file):
    def load():
        if in_file:
            return load_sweep(written(f"pipeline: quickstart\nvariants:\n  a:\n    {key}: {text}\n"), {}).variants["a"]
        return load_pipeline("quickstart", parse_overrides([f"{key}={text}"]))

    with pytest.raises(UserError, match=message):
        resolve(load())


def test_an_empty_value_on_the_command_line_is_refused():
    with pytest.raises(UserError, match="seed= has no value"):
        parse_overrides(["seed="])


def test_a_search_over_numbers_with_commas_is_refused():
    with pytest.raises(UserError, match="line 3: 1,500 could be one number or two"):
        load_sweep(written("pipeline: quickstart\nsearch:\n  base.steps: [1,500, 2,500]\n"), {})


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        *((key, text, None) for key in ("storage", "data.validation") for text in ("None", "none", "~", "NULL")),
        ("base.clip_norm", "None", None),
        ("base.decay", "none", "none"),
        ("base.clip_norm", "1.000", 1),
        ("data.pool", "1.5 GB", 1_500_000_000),
        ("data.pool", "2Gi", 2**31),
        ("data.pool", "2e9", 2_000_000_000),
        ("task.levels", "[20,100]", [20, 100]),
        ("method.layers", "[1.10,007]", ["1.10", "007"]),
        ("task.pairs", "[{degraded: 010, clean: 1.50}]", [{"degraded": "010", "clean": "1.50"}]),
    ],
)
def test_a_value_means_the_same_in_a_file_and_on_the_command_line(key, text, value):
    typed = load_pipeline(written("data.train: photos\n"), parse_overrides([f"{key}={text}"]))
    assert flatten(typed.model_dump())[key] == value
    assert load_pipeline(written(f"data.train: photos\n{key}: {text}\n"), {}) == typed


@given(st.integers(1000, 10**9), st.sampled_from(".,_' "))
def test_a_count_with_separators_is_read_whole_or_refused(count, separator):
    text = f"{count:,}".replace(",", separator)
    with suppress(UserError):
        assert validate(Phase, parse_overrides([f"steps={text}"])).steps == count


def aliases(levels, first="x"):
    lines = [f"  a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]\n" for level in range(1, levels)]
    return f"task:\n  a0: &a0 {first}\n" + "".join(lines)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("task: &a {x: *a}", r"^mine\.yaml nests deeper than the limit of 20 levels.*anchor\.$"),
        ("task: &a {<<: *a}", "limit of 20 levels"),
        ("task: " + "[" * 5000, "limit of 20 levels"),
        ("a." * 400 + "a: 1", "limit of 20 levels"),
        (aliases(15), "limit of 1 MB or 100000 values"),
        (aliases(4, "x" * 10_000), "limit of 1 MB"),
        ("#" * 1_000_001, "limit of 1 MB"),
        ("seed: {{seed}}", "a key must be plain text"),
    ],
    ids=range(8),
)
def test_a_file_past_a_limit_is_refused(text, message):
    with pytest.raises(UserError, match=message):
        load_pipeline(written(text), {})


def test_aliases_and_merges_within_the_limits_work():
    text = "data: {<<: {train: 007}}\nbase: &phase {steps: 7, ema: 0.5}\nadaptation: {<<: *phase, steps: 9}\n"
    pipeline = load_pipeline(written(text), {})
    assert (pipeline.data.train, pipeline.adaptation.steps, pipeline.adaptation.ema) == ("007", 9, 0.5)


@pytest.mark.parametrize(
    ("file", "arguments", "expected"),
    [
        ("base: {steps: 9, learning_rate: 0.5}", ["network.checkpoint=FILE"], (0, 1e-4)),
        ("base: {steps: 9, learning_rate: 0.5}", ["base.steps=3", "network.checkpoint=FILE"], (3, 1e-4)),
        ("network.checkpoint: FILE", [], (0, 1e-4)),
        ("network.checkpoint: FILE", ["base.steps=3", "base.learning_rate=1e-5"], (3, 1e-5)),
        ("network.checkpoint: other.pth\nbase.steps: 9", ["network.checkpoint=FILE"], (9, 1e-4)),
    ],
)
def test_only_steps_given_beside_or_after_a_checkpoint_fine_tune_it(checkpoint, file, arguments, expected):
    path = str(checkpoint("DnCNN"))
    text = f"data.train: sample:train\ntask.levels: [25, 50]\n{file}\n".replace("FILE", path)
    resolved = resolve(load_pipeline(written(text), parse_overrides(each.replace("FILE", path) for each in arguments)))
    assert (resolved.base.steps, resolved.base.learning_rate) == expected
    assert resolve(resolved) == resolved
    assert resolve(load_pipeline(written(resolved.model_dump_json()), {})) == resolved


def test_several_workers_cannot_share_a_gpu():
    with pytest.raises(UserError, match="cannot share a GPU"):
        load_pipeline("quickstart", {"resources.workers": 2, "resources.gpus_per_worker": 0.5})


@pytest.mark.parametrize("text", ["007", "1e3", "photos #2", "[old] scans", "a: b", "x=y"])
def test_a_path_on_the_command_line_stays_text(text):
    assert load_pipeline("quickstart", parse_overrides([f"data.train={text}"])).data.train == text


@pytest.mark.parametrize("text", ["007", "1.10", "2024_05", "2024-05-01", "true", "~/scans", r"C:\new", "a.zip::HR/*"])
def test_a_path_in_a_file_stays_text(text):
    assert load_pipeline(written(f"data:\n  train: {text}\n  test: ~\n"), {}).data.model_dump(
        include={"train", "test"}
    ) == {"train": text, "test": None}
    sweep = load_sweep(written(f"pipeline: quickstart\nsearch:\n  data.train:\n  - {text}\n"), {})
    assert [pipeline.data.train for pipeline in sweep.variants.values()] == [text]


def test_a_duplicate_key_is_named_without_its_values():
    with pytest.raises(UserError, match='duplicate key "train"') as caught:
        load_pipeline(written("data:\n  train: a.zip?sig=SECRET\n  train: b.zip?sig=SECRET\n"), {})
    assert "SECRET" not in str(caught.value)


def test_another_choice_starts_without_the_old_options():
    values = {"method": {"name": "ftn", "groups": 4}}
    assert override(values, {"method.name": "other"}) == {"method": {"name": "other"}}
    assert override(values, {"method.name": "ftn"}) == values


def test_options_of_a_default_choice_do_not_pass_to_another():
    name = written(PLAIN + "task: {levels: [20, 80]}\n")
    assert load_pipeline(name, {"task.name": "dejpeg"}).task.model_dump() == {"name": "dejpeg"}


def test_a_search_crosses_every_variant_and_the_command_line_wins():
    written(PLAIN, "recipes/mine.yaml")
    text = (
        "pipeline: mine.yaml\nset: {seed: 1, base.steps: 7}\n"
        "variants: {short: {adaptation.steps: 2}, long: {adaptation: {steps: 9}, seed: 2}}\n"
        "search: {method.groups: [1, 4]}\n"
    )
    sweep = load_sweep(written(text, "recipes/study.yaml"), {"seed": 3})
    assert sweep.name == "study"
    assert {
        name: (pipeline.adaptation.steps, pipeline.method.groups, pipeline.base.steps, pipeline.seed)
        for name, pipeline in sweep.variants.items()
    } == {
        "short groups=1": (2, 1, 7, 3),
        "short groups=4": (2, 4, 7, 3),
        "long groups=1": (9, 1, 7, 3),
        "long groups=4": (9, 4, 7, 3),
    }


def test_a_huge_search_is_refused_before_it_is_expanded():
    search = "".join(f"  method.k{index}: [1, 2, 3, 4]\n" for index in range(30))
    with pytest.raises(UserError, match="limit is 1000"):
        load_sweep(written(f"pipeline: quickstart\nsearch:\n{search}"), {})


def test_an_unknown_name_gets_the_nearest_one():
    with pytest.raises(UserError, match="Did you mean 'quickstart'"):
        load_sweep("quikstart", {})


sections = st.recursive(st.integers(), lambda inner: st.dictionaries(st.sampled_from("abc"), inner, min_size=1))


@given(st.dictionaries(st.sampled_from("abc"), sections))
def test_dotted_keys_and_nested_keys_mean_the_same(values):
    assert override({}, flatten(values)) == values
