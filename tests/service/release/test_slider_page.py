"""The slider page in a real browser, on tiny untrained models."""

import base64
import io
import itertools
import re
import socket
import threading
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
import uvicorn
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from playwright.sync_api import expect

import ftn_platform as ftn
from ftn_platform.images import Picture, decode
from ftn_platform.inference import Processor
from ftn_platform.serving.model import Model
from ftn_platform.serving.options import Options
from ftn_platform.serving.routes import create_app

from .screens import pixels

pytestmark = pytest.mark.service

TOKEN = "a-token-for-this-test"
SMALL, LARGE = (200, 300), (1200, 1600)
DROP = """([name, text]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))], name));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


def photo(size=SMALL, sigma=30, kind="png", **options):
    clean = Image.open(files("skimage") / "data" / "coffee.png").resize(size[::-1])
    noisy = np.asarray(clean) + np.random.default_rng(0).normal(0, sigma, (*size, 3))
    Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def applied(dial, content, alpha):
    return Processor(dial, alpha)(decode(content, "")).pixels.astype(int)


def centre(image, size):
    top, left = ((whole - part) // 2 for whole, part in zip(image.shape, size, strict=False))
    return image[top : top + size[0], left : left + size[1]]


def assert_close(one, other):
    """Convolutions round differently on inputs of different sizes."""
    assert one.shape == other.shape
    assert abs(one - other).max() <= 1


class Page:
    def __init__(self, screen):
        self.screen, self.page = screen, screen.page
        self.status, self.error = self.page.locator("#status"), self.page.get_by_role("alert")
        self.requests = []
        """The path and the body's length of each request that the server got."""

    def drop(self, content, name="photo.png"):
        self.page.evaluate(DROP, [name, base64.b64encode(content).decode()])

    def open(self, content):
        self.drop(content, "<img src=x onerror=alert(1)>.png")
        self.settle()

    def slide(self, alpha, slider="Strength"):
        self.page.get_by_label(slider, exact=True).fill(str(alpha))
        self.settle()

    def settle(self):
        expect(self.status).to_contain_text("Made by version")

    def download(self):
        with self.page.expect_download() as started:
            self.screen.press("Download")
        return pixels(Path(started.value.path()).read_bytes())


@pytest.fixture
def visit(screen, dial):
    """Serves a model from replicas that take requests in turn, and opens its page."""
    with ExitStack() as stack:

        def visit(model=dial, token=None, replicas=1, **options):
            if not isinstance(model, str):
                model.save(model := "dial")
            apps = [create_app(Options(model=model, **options), token) for _ in range(replicas)]
            page, turns = Page(screen), itertools.cycle(apps)

            async def balance(scope, receive, send):
                if scope.get("method") == "POST":
                    page.requests.append((scope["path"], int(dict(scope["headers"]).get(b"content-length", 0))))
                await next(turns)(scope, receive, send)

            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            server = uvicorn.Server(uvicorn.Config(balance, log_level="error"))
            (thread := threading.Thread(target=server.run, args=([listener],))).start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            screen.page.goto(f"http://127.0.0.1:{listener.getsockname()[1]}")
            return page

        yield visit


@pytest.fixture
def processed(monkeypatch):
    """The α and the pixel count of each run of the model. A test can hold the runs back by clearing `go`."""

    class Runs(list):
        go = threading.Event()

    runs, apply = Runs(), Model.apply

    def recording(self, picture: Picture, alpha):
        runs.go.wait(100)
        runs.append((alpha, picture.pixels[..., 0].size))
        return apply(self, picture, alpha)

    runs.go.set()
    monkeypatch.setattr(Model, "apply", recording)
    return runs


def test_the_slider_processes_only_the_view_and_sends_no_image_and_no_stale_request(visit, screen, dial, processed):
    page, content = visit(), photo(LARGE)
    page.open(content)
    expect(screen.page.locator(".zoom")).to_have_text("100%")
    view = screen.shown().shape[:2]
    assert [count < 0.65 * view[0] * view[1] for _, count in processed[-2:]] == [True] * 2  # The sides of the wipe.
    screen.press("Flip")
    page.slide(0)

    processed.clear(), page.requests.clear(), processed.go.clear()
    for alpha in ("0.1", "0.2", "0.3", "0.4", "0.9"):
        screen.page.get_by_label("Strength").fill(alpha)
    expect(page.status).to_have_text("Working…")
    processed.go.set()
    page.settle()
    assert [alpha for alpha, _ in processed] == [0.1, 0.9]
    assert all(count < (view[0] + 32) * (view[1] + 32) for _, count in processed)
    assert page.requests == [("/v1/apply", 0)] * 2

    expected, size = applied(dial, content, 0.9), (300, 380)
    assert_close(screen.shown(size), centre(expected, size))
    screen.drag((100, 60), (0, 30), (-150, -80))
    page.settle()
    assert_close(screen.shown(size), centre(expected[2 * 140 :, 2 * 250 :], size))
    assert_close(page.download(), expected)


@pytest.mark.parametrize("scale", [1, 2])
def test_tiles_from_several_replicas_join_into_the_whole_output(visit, screen, dial, disturb, processed, scale):
    if scale > 1:
        dial = disturb(ftn.attach(ftn.build_network("cfsnet-10", channels=8, blocks=1, scale=2), ftn.FTN()))
    page, content = visit(dial, replicas=2), photo((LARGE[0] // scale, LARGE[1] // scale))
    page.open(content)
    screen.press("Flip", "Fit")
    page.slide(1)
    assert max(count for _, count in processed) * scale**2 < LARGE[0] * LARGE[1] / 2
    processed.clear()
    screen.press("100%")
    screen.drag((-100, 0), (100, 0), (184, 0))  # A boundary between tiles is now in view.
    page.settle()
    size = (300, 380)
    assert_close(screen.shown(size), centre(applied(dial, content, 1)[:, : -2 * 284], size))
    assert processed == []


def test_a_model_that_looks_at_its_whole_input_is_not_previewed_in_tiles(visit, screen, disturb, processed):
    page = visit(disturb(ftn.attach(ftn.build_network("transform-net", channels=4, blocks=1), ftn.FTN())))
    page.open(photo(LARGE))
    expect(screen.button("Off").or_(screen.button("Auto"))).to_have_count(0)
    expect(screen.page.get_by_text("can differ from the download")).to_be_in_viewport()
    processed.clear()
    screen.press("Fit")
    page.settle()
    assert processed == [(0.5, LARGE[0] * LARGE[1])]


def test_zoom_and_the_wipe_show_sharp_pixels_and_the_slider_is_never_hidden(visit, screen, dial):
    page, content, zoom = visit(), photo(), screen.page.locator(".zoom")
    page.open(content)
    page.slide(1)
    before, after = pixels(content), applied(dial, content, 1)
    screen.page.keyboard.press("1")
    assert_close(screen.shown(SMALL), np.concatenate([before[:, :150], after[:, 150:]], axis=1))
    screen.drag((0, 0), (149, 0))
    assert_close(screen.shown(SMALL)[:, :-1], before[:, :-1])
    page.slide(0.99), page.slide(1)
    assert_close(screen.shown(SMALL)[:, 150:], after[:, 150:])

    screen.press("Flip", "Flip")
    assert_close(screen.shown(SMALL), before)
    page.slide(0.99), page.slide(1)
    assert_close(screen.shown(SMALL), after)
    screen.double_the_zoom()
    expect(zoom).to_have_text("200%")
    for key in "1+++":
        screen.page.keyboard.press(key)
    assert_close(screen.shown((20, 30), zoom=8), centre(after, (20, 30)))
    screen.stage.press("ArrowRight")
    assert_close(screen.shown((20, 30), zoom=8), centre(after[:, 20:], (20, 30)))
    screen.page.keyboard.press("-")
    expect(zoom).to_have_text("400%")


def test_painting_is_a_mode_that_shows_its_mask_reaches_full_strength_and_is_undone(visit, screen, dial):
    page, content = visit(), photo()
    page.open(content)
    page.slide(0)
    screen.press("100%")
    weak, strong = applied(dial, content, 0), applied(dial, content, 1)
    screen.drag((-60, 20), (-80, 40))
    screen.press("Paint")
    if screen.touch:
        screen.double_the_zoom()
        screen.press("100%")
    expect(screen.button("Undo")).to_be_hidden()
    assert_close(page.download(), weak)

    maps = []
    with pytest.MonkeyPatch.context() as patch:
        original = Model.apply_map
        patch.setattr(Model, "apply_map", lambda *call: (maps.append(call[2].pixels[..., 0]), original(*call))[1])
        screen.drag((-150, -100), (-150, 100))
        screen.page.get_by_label("Brush").fill("10")
        screen.drag((50, -100), (50, 100))
        page.settle()
        painted = page.download()
    assert (maps[-1][:, :35] == 255).all()  # Up to the border.
    assert (maps[-1][:, 195:205] == 255).all()  # Under the thinnest brush.
    assert_close(painted[:, :20], strong[:, :20])
    assert_close(painted[:, 230:], weak[:, 230:])
    tinted = abs(screen.shown(SMALL) - painted).max(axis=(0, 2)) > 1
    assert (tinted[:34].all(), tinted[196:204].all(), tinted[210:].any()) == (True, True, False)

    screen.page.get_by_label("Erase").check()
    screen.page.get_by_label("Brush").fill("70")
    screen.drag((50, -100), (50, 100))
    assert_close(page.download()[:, 80:], weak[:, 80:])
    screen.press("Clear")
    assert_close(page.download(), weak)
    screen.press("Undo")
    screen.page.keyboard.press("Control+z")
    screen.press("Paint", "Flip")
    page.settle()
    assert_close(screen.shown(SMALL), painted)


def test_auto_follows_the_whole_photo_and_says_when_it_is_out_of_range_and_off_gives_it_back(visit, screen, dial):
    page, content = visit(), photo(sigma=40)
    page.open(content)
    level = dial.estimate_level(decode(content, ""))
    expect(screen.page.get_by_text(f"level is about {level:.0f}.")).to_be_in_viewport()
    assert_close(page.download(), automatic := applied(dial, content, dial.alpha_for(level)))
    screen.press("Off")
    expect(screen.button("Auto")).to_have_attribute("aria-pressed", "false")
    assert np.array_equal(page.download(), pixels(content))

    screen.press("100%", "Auto", "Paint")
    screen.drag((-150, -100), (-150, 100))
    page.slide(-1, "Painted")
    protected = page.download()
    assert np.array_equal(protected[:, :35], pixels(content)[:, :35])
    assert abs(protected - automatic)[:, 80:].mean() < abs(protected - pixels(content))[:, 80:].mean()

    page.drop(photo(sigma=150))
    expect(screen.page.get_by_text("beyond this model's range")).to_be_in_viewport()
    expect(screen.page.get_by_label("Strength")).to_have_value("1")


def test_a_refused_file_and_a_lost_connection_lose_nothing_and_are_shown_on_the_screen(visit, screen):
    page = visit(max_megapixels=1)
    page.open(photo())
    screen.press("Paint")
    screen.drag((-100, 0), (100, 0))
    painted = page.download()
    for content, cause in ((b"no picture", "not a PNG"), (photo()[:-500], "damaged"), (photo((1000, 1001)), "limit")):
        page.drop(content, "other.png")
        expect(page.error).to_have_text(re.compile(f"other.png was not opened.*{cause}"))
    for element in (page.error, page.status, screen.button("Download"), screen.page.get_by_label("Brush")):
        expect(element).to_be_in_viewport(ratio=1)
    expect(screen.button("Clear")).to_be_in_viewport(ratio=1)
    screen.press("Dismiss")
    assert_close(page.download(), painted)

    screen.page.context.set_offline(True)
    screen.page.get_by_label("Strength").fill("0.9")
    expect(page.error).to_contain_text("does not answer")
    expect(page.status).to_contain_text("out of date")
    screen.page.context.set_offline(False)
    screen.press("Try again")
    page.settle()
    expect(page.error).to_be_hidden()


@pytest.mark.parametrize("kind", ["jpeg", "tiff", "webp"])
def test_a_turned_photo_is_shown_upright_in_any_format(visit, screen, kind):
    (exif := Image.Exif())[274] = 6
    page, content = visit(), photo((300, 200), sigma=0, kind=kind, exif=exif)
    page.open(content)
    screen.press("100%", "Flip", "Flip")
    assert abs(screen.shown(SMALL) - decode(content, "").pixels).mean() < 1


def test_a_token_is_asked_for_and_the_photo_then_opens(visit, screen):
    page = visit(token=TOKEN)
    page.drop(photo())
    for token, cause in ((f"“{TOKEN}”", "has the character “"), (f"{TOKEN}x", "That token is wrong"), (TOKEN, None)):
        screen.page.get_by_label("needs a token").fill(token)
        screen.press("Use token")
        expect(page.error).to_contain_text(cause) if cause else page.settle()
    expect(page.error).to_be_hidden()


def test_an_alias_that_cannot_be_followed_is_shown(client, visit, screen):
    client.set_registered_model_alias("study", "champion", "1")
    screen.page.clock.install()
    visit("models:/study@champion", poll_seconds=0.1)
    expect(screen.page.get_by_text("version 1 · denoise")).to_be_visible()
    client.delete_registered_model_alias("study", "champion")
    problem = screen.page.get_by_text("cannot follow models:/study@champion")
    for _ in range(300):
        screen.page.clock.fast_forward(10_000)
        screen.page.wait_for_timeout(100)
        if problem.is_visible():
            break
    expect(problem).to_be_in_viewport()


COVERAGE = """async ([rectangle, holes, side]) => {
    const { difference, tiles } = await import("./rectangles.js");
    return [difference(rectangle, holes), tiles(rectangle, side)];
}"""


def test_what_is_missing_and_the_tiles_cover_each_pixel_once(visit, screen):
    sides = st.lists(st.integers(0, 40), min_size=2, max_size=2).map(sorted)
    rectangles = st.builds(lambda x, y: {"left": x[0], "top": y[0], "right": x[1], "bottom": y[1]}, sides, sides)

    def counts(parts):
        grid = np.zeros((40, 40), int)
        for part in parts:
            grid[part["top"] : part["bottom"], part["left"] : part["right"]] += 1
        return grid

    @given(rectangles, st.lists(rectangles, max_size=4), st.integers(1, 30))
    def check(rectangle, holes, side):
        missing, tiles = screen.page.evaluate(COVERAGE, [rectangle, holes, side])
        assert np.array_equal(counts(missing), counts([rectangle]) * (counts(holes) == 0))
        assert np.array_equal(counts(tiles), counts([rectangle]))

    visit()
    check()
