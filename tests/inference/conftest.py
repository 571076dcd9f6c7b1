import shutil

import pytest

from modeling_sea.inference.loading import load_captioner

QUIET_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="session")
def captioner(trained_run):
    return load_captioner(trained_run)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET_FLAGS)


@pytest.fixture
def page(browser):
    """A tab that stops every request to another machine, and lists them in `outside`."""
    tab = browser.new_page(viewport={"width": 1280, "height": 900})
    tab.outside = []

    def stop(route):
        tab.outside.append(route.request.url)
        route.abort()

    tab.route(lambda url: url.startswith("http") and not url.startswith("http://127.0.0.1:"), stop)
    yield tab
    tab.close()
