"""`ftn ui` in a real browser."""

import re
import sys

import pytest
from playwright.sync_api import expect

from ..processes import Process, answers, free_port

pytestmark = pytest.mark.service


def test_the_printed_link_compares_the_dials_and_a_version_leads_to_its_run(outcome, page):
    address, variants = f"http://127.0.0.1:{(port := free_port())}", [model["variant"] for model in outcome["models"]]
    with Process([sys.executable, "-m", "ftn_platform", "ui", "--port", port], "ui") as ui:
        ui.until(lambda: answers(address))
        page.goto(re.search(r"http\S+/#/experiments\S+", ui.err)[0])
        for variant in variants:
            expect(page.get_by_role("link", name=variant, exact=True).first).to_be_visible()
        cards = page.get_by_test_id("experiment-view-compare-runs-card")
        for level in (20, 50, 80):
            card = cards.filter(has_text=f"validation_curve/score_{level}").first
            expect(card.locator(".xtitle")).to_have_text("alpha")
            expect(card.locator(".scatterlayer .js-line").nth(len(variants) - 1)).to_be_attached()
            for variant in variants:
                expect(card).to_contain_text(f"{variant} (")
        expect(page.locator(".parcoords .label")).to_contain_text(["method", "groups", "depth", "spatial"])
        expect(page.locator(".parcoords .tick", has_text="dni")).to_be_attached()
        expect(page.locator("img[src^='blob:']")).to_have_count(len(variants))

        version = outcome["models"][variants.index("dni")]["uri"].rpartition("/")[2]
        page.goto(f"{address}/#/models/study/versions/{version}")
        expect(page.get_by_text("Whole-path validation score")).to_be_visible()
        page.get_by_role("link", name="dni", exact=True).click()
        page.get_by_text("pictures").click()
        page.get_by_text("samples.png").click()
        expect(page.locator("img[src^='blob:']").first).to_be_visible()
