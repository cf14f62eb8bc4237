"""A real browser for the tests of HTML reports. `conftest.py` offers these fixtures to every test."""

import os
import shutil

import pytest

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    """Chromium from PATH, or from LILYMIX_TEST_BROWSER. One for each module, as Playwright holds an event loop."""
    program = os.environ.get("LILYMIX_TEST_BROWSER") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no chromium on PATH; set LILYMIX_TEST_BROWSER")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def page(browser):
    """A Playwright page with empty storage. The test fails if a script throws, or if the page asks any server."""
    faults = []
    with browser.new_context(viewport={"width": 1200, "height": 900}) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(str(error)))
        context.route("http*://**", lambda route: (faults.append(route.request.url), route.abort()))
        yield page
    assert not faults
