"""One real sweep, and the browser, for the tests of what follows a sweep."""

import json
import os
import shutil
import sys
from contextlib import contextmanager

import pytest

from ..processes import PATIENCE, Process
from .screens import SCREENS, Screen

VARIANTS = {"<script>alert(1)</script>": {}, "dni": {"method.name": "dni"}}


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("FTN_SERVE_TOKEN", raising=False)


@pytest.fixture(scope="session")
def ray_sweep(tmp_path_factory, promotable):
    folder = tmp_path_factory.mktemp("sweep")
    (folder / "study.yaml").write_text(json.dumps({"pipeline": "quickstart", "variants": VARIANTS}))
    environment = {key: value for key, value in os.environ.items() if key not in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS")}
    command = [sys.executable, "-m", "ftn_platform", "sweep", "study.yaml", *promotable, "promote=true", "--json"]
    with Process(command, folder, environment | {"FTN_HOME": str(folder / "home")}) as process:
        return folder / "home", json.loads(process.ends().out)


@pytest.fixture
def outcome(ray_sweep, workspace):
    """What the sweep printed. The test's workspace is a copy of the sweep's, with the winner as the champion."""
    shutil.copytree(ray_sweep[0], workspace)
    return ray_sweep[1]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE * 1000 / 3)
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        yield browser
        browser.close()


@contextmanager
def opened(browser, **screen):
    """Fails the test if a page opens a dialog, as a name that ran as a script would. It reaches only loopback."""
    page = browser.new_page(**screen)
    page.set_default_timeout(PATIENCE * 1000 / 3)
    page.outside, dialogs = [], []
    page.on("dialog", lambda dialog: (dialogs.append(dialog.message), dialog.dismiss()))
    page.route(
        lambda url: url.startswith("http") and not url.startswith("http://127.0.0.1:"),
        lambda route: (page.outside.append(route.request.url), route.abort()),
    )
    yield page
    page.close()
    assert dialogs == []


@pytest.fixture
def page(browser):
    with opened(browser, viewport={"width": 1600, "height": 2000}) as page:
        yield page


@pytest.fixture(params=SCREENS)
def screen(browser, request):
    """For our own pages, which must raise no error and ask nothing of another site."""
    with opened(browser, **SCREENS[request.param]) as page:
        errors = []
        page.on("pageerror", lambda error: errors.append(error.stack))
        yield Screen(page, SCREENS[request.param].get("has_touch", False))
        assert (errors, page.outside) == ([], [])
