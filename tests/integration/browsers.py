"""Debian's Chromium, driven by Playwright."""

from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.conftest import tool
from tests.integration.services import TOKEN

_PATIENCE_MS = 180_000


# Playwright's event loop would be in the way of any later test that starts its own.
@pytest.fixture(scope="module")
def browser():
    program = tool("chromium")
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
        yield browser


@contextmanager
def a_tab(browser, url=None, **options):
    """`errors` has what the console complained of, and has to be empty at the end."""
    with browser.new_context(base_url=url, **options) as context:
        context.set_default_timeout(_PATIENCE_MS)
        tab = context.new_page()
        tab.errors = []
        tab.on("console", lambda said: said.type == "error" and tab.errors.append(said.text))
        tab.on("pageerror", lambda error: tab.errors.append(str(error)))
        yield tab
        assert tab.errors == []


def sign_in(tab):
    tab.get_by_label("Token").fill(TOKEN)
    tab.get_by_label("Token").press("Enter")
    expect(tab.get_by_role("button", name="Sign out")).to_be_visible()
