from pathlib import Path

import pytest

from ftn_platform.cluster.portable import as_files, portable
from ftn_platform.config import load_sweep
from ftn_platform.recipe import resolve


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
