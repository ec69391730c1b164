import pytest


@pytest.fixture(scope="session")
def browser(rig):
    executable = rig("chromium")
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable.resolve(), args=quiet)
