from pathlib import Path

import pytest
from torch.testing import assert_close

import ftn_platform as ftn
from ftn_platform.cluster.portable import as_files, portable
from ftn_platform.config import Sweep, load_pipeline, load_sweep
from ftn_platform.recipe import resolve

STEPS = {"base.steps": 7, "adaptation.steps": 9}


@pytest.mark.parametrize("sampler", ["random", "optuna"])
def test_a_search_means_the_same_in_a_pod(sampler):
    search = f"search: {{method.groups: {{randint: [1, 17]}}}}\nsamples: 6\nsampler: {sampler}"
    Path("study.yaml").write_text(f"pipeline: quickstart\nset: {{method.name: ftn}}\n{search}")
    here = portable(load_sweep("study.yaml", {"storage": "s3://bucket/sweeps"}))
    for name, text in zip(("pipeline.yaml", "sweep.yaml"), as_files(here), strict=True):
        Path(name).write_text(text)
    pod = load_sweep("sweep.yaml", {})
    assert {name: resolve(pipeline) for name, pipeline in pod.variants.items()} == here.variants
    assert pod.search == here.search


def test_variants_with_their_own_checkpoints_keep_the_steps_that_they_share():
    variants = {
        name: load_pipeline("quickstart", {"network.checkpoint": name, "method.checkpoint": name} | STEPS)
        for name in ("a.pth", "b.pth")
    }
    for name, text in zip(("pipeline.yaml", "sweep.yaml"), as_files(Sweep("quickstart", variants)), strict=True):
        Path(name).write_text(text)
    assert {(pod.base.steps, pod.adaptation.steps) for pod in load_sweep("sweep.yaml", {}).variants.values()} == {
        (7, 9)
    }


def test_a_registered_model_reaches_the_pods_as_a_file_in_the_bucket(client, trained, monkeypatch):
    monkeypatch.setattr("ftn_platform.cluster.portable._is_url", lambda address: "://" in address)
    given = load_sweep("quickstart", {"storage": "memory://bucket", "network.checkpoint": "models:/study/1"})
    texts = as_files(sweep := portable(given))
    (file,) = {pipeline.network.checkpoint for pipeline in sweep.variants.values()}
    assert file.startswith("memory://") and "models:" not in "".join(texts)
    assert_close(ftn.build_network("pretrained", checkpoint=file).state_dict(), trained.network.state_dict())
