"""The report in a real browser."""

from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect
from safetensors.torch import load_file

from ftn_platform.config import load_pipeline, parse_overrides
from ftn_platform.workflow.recorder import Untracked

pytestmark = pytest.mark.service


@pytest.fixture(scope="module")
def report(tmp_path_factory, tiny, sweep):
    """Its file, the ranked results, and their samples."""
    folder = tmp_path_factory.mktemp("report")

    class Saving(Untracked):
        def attach(self, run, name, content):
            if name == "report.html":
                (folder / name).write_bytes(content)

    variants = {"</script><script>alert(1)</script>": [], "dni": ["method.name=dni", "seed=1"]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FTN_HOME", str(folder))
        pipelines = {
            name: load_pipeline("quickstart", parse_overrides([*tiny, *own])) for name, own in variants.items()
        }
        models = sweep(pipelines, Saving()).models
    samples = [load_file(Path(model["folder"]).parent / "samples.safetensors") for model in models]
    return folder / "report.html", models, samples


def image(tensor):
    return tensor.permute(1, 2, 0).numpy().astype(int)


def test_any_two_pictures_are_shown_without_loss_and_with_their_scores(screen, report):
    page, (file, models, (best, second)) = screen.page, report
    page.goto(file.as_uri())
    captions = page.locator(".captions p")

    def assert_shows(expected):
        for _ in range(200):  # Nothing announces that a picture has been decoded.
            if np.array_equal(shown := screen.shown(expected.shape[:2]), expected):
                break
        np.testing.assert_array_equal(shown, expected)

    left, right = image(second["1/calibrated/1"]), image(best["1/calibrated/1"])
    assert (left != right).any()
    screen.press("Image 2", "100%")  # It is 64 pixels wide, so the wipe lies between two of them.
    assert_shows(np.concatenate([left[:, :32], right[:, 32:]], axis=1))
    row = models[0]["validation"]["levels"][1]
    error = np.square(right - image(best["1/clean"])).mean()
    for text in (
        f"{models[0]['variant']}, α {row['alpha']:.2f} (calibrated)",
        f"This crop: PSNR {10 * np.log10(255**2 / error):.2f} dB",
        f"Validation: {row['score']:.2f} dB",
    ):
        expect(captions.last).to_contain_text(text)
    expect(page.locator("#track span").last).to_have_css("--alpha", f"{row['alpha']:g}")

    screen.drag((0, 0), (-16, 0))
    assert_shows(np.concatenate([left[:, :16], right[:, 16:]], axis=1))
    screen.press("Difference")
    assert_shows((16 * abs(left - right)).clip(max=255))
    screen.press("Flip")
    assert_shows(right)
    page.keyboard.press("f")
    assert_shows(left)

    page.get_by_label("α", exact=True).fill("0.2")
    assert_shows(image(second["1/outputs/1"][1]))
    page.get_by_label("Level", exact=True).select_option("80")
    screen.press("Image 1", "100%")
    assert_shows(image(second["outputs/2"][1]))
    for choice, name in (("Input", "input/2"), ("Original", "clean")):
        page.get_by_label("Left picture").select_option(label=choice)
        assert_shows(image(second[name]))
    screen.stage.focus()
    screen.double_the_zoom()
    expect(page.locator(".zoom")).to_have_text("200%")
    screen.press("100%", "Zoom in", "Zoom in")
    np.testing.assert_array_equal(screen.shown(second["clean"].shape[1:], zoom=4), image(second["clean"]))


def test_the_ranking_names_its_split_and_unit_and_the_page_fits_the_screen(screen, report):
    page, (file, models, _) = screen.page, report
    page.goto(file.as_uri())
    expect(page.locator("#ranking thead")).to_contain_text("Validation PSNR (dB)")
    for row, model in zip(page.locator("#ranking tbody tr").all(), models, strict=True):
        scores = [level["score"] for level in model["validation"]["levels"]]
        expect(row.locator("td")).to_contain_text(
            [model["variant"], *(f"{score:.2f}" for score in (model["score"], *scores, model["test"]["score"]))]
        )
    expect(page.locator("#ranking tfoot")).to_contain_text(f"{models[0]['validation']['input_score']:.2f}")
    for caption in page.locator("figcaption").all():
        assert ("validation" in caption.inner_text()) != ("test" in caption.inner_text())
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    page.wait_for_function("() => [...document.images].every(image => image.naturalWidth > 0)")

    if not screen.touch:  # Until the viewer is clicked, the wheel scrolls past it.
        zoom = page.locator(".zoom").inner_text()
        screen.stage.hover()
        start = page.evaluate("scrollY")
        page.mouse.wheel(0, 100)
        page.wait_for_function("start => scrollY > start", arg=start)
        expect(page.locator(".zoom")).to_have_text(zoom)
