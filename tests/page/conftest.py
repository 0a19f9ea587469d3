"""One Chromium and one daemon for the page's tests, which may run in any order."""

import os
import shutil
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.end_to_end.agents import require
from tests.support.browsing import Tab
from tests.support.projects import SHOP, Project


# Not for the session: Playwright keeps an event loop running, which other tests could not abide.
@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    require(program, "Chromium is not installed")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program,
            chromium_sandbox=os.geteuid() != 0,
            args=["--disable-gpu", "--disable-quic"],
        )
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("KNOCKON_", "GIT_", "XDG_", "CLAUDE")):
                patch.delenv(name)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("KNOCKON_HOME", str(folder / "state"))
        patch.setenv("KNOCKON_PYTHON", sys.executable)
        project = Project(folder / "shop", SHOP, ["syntax"], 'name = "shop"\n')
        try:
            project.start().wait()
            yield project
        finally:
            project.close()


@pytest.fixture
def visit(browser):
    """Opens addresses. No page may log an error, or ask anything of another origin."""
    tabs = []

    def open_tab(url, *, tolerate=(), **options):
        tabs.append(Tab(browser, url, tolerate, options))
        return tabs[-1].page

    yield open_tab
    faults = [fault for tab in tabs for fault in tab.close()]
    assert faults == []
