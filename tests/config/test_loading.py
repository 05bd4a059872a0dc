from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ftn_platform.config import flatten, load_pipeline, load_sweep, override, parse_overrides
from ftn_platform.errors import UserError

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
        ("adaptation.steps=0", "adaptation.steps: Input should be greater than 0, but it is 0"),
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
