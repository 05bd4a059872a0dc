"""`ftn ui` in a real browser."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest

pytestmark = pytest.mark.service


@pytest.fixture
def address(python, tiny):
    assert python("-m", "ftn_platform", "train", "quickstart", *tiny).status == 0
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = subprocess.Popen([sys.executable, "-m", "ftn_platform", "ui", "--port", str(port)], start_new_session=True)
    try:
        for _ in range(240):
            with socket.socket() as client:
                if client.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.5)
        yield f"http://127.0.0.1:{port}"
    finally:
        os.killpg(server.pid, signal.SIGINT)
        server.wait(60)


def test_the_ui_leads_from_a_version_to_its_run_and_pictures(address):
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())
        page.goto(f"{address}/#/models/quickstart/versions/1")
        expect(page.get_by_text("Whole-path validation score")).to_be_visible()
        page.get_by_role("link", name="ftn", exact=True).click()
        page.get_by_text("pictures").click()
        page.get_by_text("samples.png").click()
        expect(page.locator("img[src^='blob:']").first).to_be_visible()
        page.get_by_role("tab", name="Overview").click()
        expect(page.get_by_text("validation/score", exact=True).first).to_be_attached()
