import pytest

from onnxferry.data import load_data


@pytest.fixture(scope="session")
def mnist(rig):
    return load_data("mnist", rig("mnist"))


@pytest.fixture(scope="session")
def digits_run(mnist, tmp_path_factory):
    from onnxferry_export import export
    from onnxferry_train import TrainingOptions, train

    run = tmp_path_factory.mktemp("digits")
    trained = train(mnist, run, TrainingOptions(recipe="fast", device="cpu"))
    export(trained.module, run / "model", labels=mnist.labels, preprocessing=trained.spec.preprocessing, data=mnist)
    return run


@pytest.fixture(scope="module")  # Playwright's event loop would get in the way of later tests.
def browser(rig):
    executable = rig("chromium")
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable.resolve(), args=quiet)
