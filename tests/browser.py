"""A real Chromium for tests, which asks nothing of the network by itself."""

import os
import shutil
from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest

_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
)


@dataclass
class Tab:
    page: object
    errors: list = field(default_factory=list)  # from the console, from scripts, and any dialog that opened
    requests: list = field(default_factory=list)  # addresses


@contextmanager
def chromium():
    """The browser on PATH, or the one that the variable CHROMIUM names. Skips the test if there is none."""
    sync_api = pytest.importorskip("playwright.sync_api", reason="needs Playwright")
    program = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, _NAMES)), None)
    if program is None:
        pytest.skip("needs Chromium on PATH, or its path in the variable CHROMIUM")
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=list(_FLAGS))
        try:
            yield browser
        finally:
            browser.close()


def open_tab(browser, address, width=1100, height=900):
    tab = Tab(browser.new_page(viewport={"width": width, "height": height}))
    tab.page.on("console", lambda entry: tab.errors.append(entry.text) if entry.type == "error" else None)
    tab.page.on("pageerror", lambda error: tab.errors.append(str(error)))
    tab.page.on("dialog", lambda dialog: (tab.errors.append(f"dialog: {dialog.message}"), dialog.dismiss()))
    tab.page.on("request", lambda request: tab.requests.append(request.url))
    tab.page.goto(address, timeout=180_000)
    return tab
