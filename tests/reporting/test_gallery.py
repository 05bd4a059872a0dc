import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from ftn_platform.reporting import MAX_SHOWN, report_page
from ftn_platform.reporting.gallery import gallery

OLD = next((Path(__file__).parents[1] / "formats" / "1" / "results").glob("*/samples.safetensors")).parent


@pytest.fixture
def result():
    stored = json.loads((OLD / "result.json").read_text())
    return stored | {"variant": "old", "uri": "", "schedule": "path", "score": 1, "collapsed": False}


def test_samples_of_the_first_release_are_shown_along_their_path(result):
    (image,) = gallery([result], [load_file(OLD / "samples.safetensors")])["images"]
    for level in image["levels"]:
        assert [output["alpha"] for output in level["dials"][0]["outputs"]] == [0, 0.2, 0.4, 0.6, 0.8, 1]


def test_200_dials_give_a_bounded_page_in_which_calibrated_outputs_come_first(result, monkeypatch):
    monkeypatch.setattr("ftn_platform.reporting.gallery.MAX_BYTES", limit := 150_000)

    def noise(*count):
        return torch.randint(256, (*count, 3, 24, 24), dtype=torch.uint8)

    shared = {
        "clean": noise(),
        "input/0": noise(),
        "levels": torch.tensor([result["validation"]["levels"][1]["level"]]),
    }
    samples = [shared | {"outputs/0": noise(6), "calibrated/0": noise()} for _ in range(MAX_SHOWN)]
    results = [result | {"variant": f"variant-{number}"} for number in range(200)]
    data = gallery(results, samples)
    counts = [len(dial["outputs"]) for dial in data["images"][0]["levels"][0]["dials"].values()]
    assert (len(counts), counts[0] >= 6, counts[-1]) == (MAX_SHOWN, True, 1)
    assert limit <= sum(map(len, data["pictures"].values())) < 1.15 * limit

    page = report_page("study", "", results, samples, "psnr", {}, {})
    assert "variant-199" in page
    assert len(page) < limit + 300_000
