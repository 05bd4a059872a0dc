"""The manual says what the code does."""

import re
from pathlib import Path

from pydantic import BaseModel

from ftn_platform.config import Pipeline, load_sweep
from ftn_platform.methods import METHODS
from ftn_platform.networks import NETWORKS
from ftn_platform.tasks import TASKS

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def keys(schema, prefix=""):
    for name, field in schema.model_fields.items():
        nested = isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel)
        yield from keys(field.annotation, f"{prefix}{name}.") if nested else [prefix + name]


def test_the_python_page_runs(cli, photos):
    names = {}
    exec("".join(blocks("python.md", "python")), names)
    assert names["model"].alpha_for(80) == 1
    version, photo = names["version"], photos / "test" / "0.png"
    assert cli("apply", version, photo, "--level", "auto", "-o", "out.png").status == 0
    assert cli("report", "stripes").status == 0
    assert cli("promote", version, "--json").json["outcome"] == "promoted"


def test_the_example_sweep_loads():
    Path("study.yaml").write_text(blocks("configuration.md", "yaml")[0])
    assert len(load_sweep("study.yaml", {}).variants) == 4


def test_every_key_is_documented():
    known = set(keys(Pipeline))
    for registry in (TASKS, NETWORKS, METHODS):
        known |= {key for entry in registry.entries.values() for key in keys(entry, f"{registry.section}.")}
    assert known <= set(re.findall(r"`([\w.]+)`", (DOCS / "configuration.md").read_text("utf-8")))


def anchors(page):
    text = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", text)}


def test_every_link_leads_to_a_file_and_a_heading_that_exist():
    broken = []
    for page in [*DOCS.glob("*.md"), *DOCS.parent.glob("*.md")]:
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8")):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []
