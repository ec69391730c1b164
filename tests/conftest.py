import json
import os
import sys
from pathlib import Path

import hypothesis
import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ONNXFERRY_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def rig():
    """Finds a data set or stand-in under ONNXFERRY_RIGS. See CONTRIBUTING.md."""

    def find(name):
        root = os.environ.get("ONNXFERRY_RIGS")
        if not root:
            pytest.skip(f"needs {name} under ONNXFERRY_RIGS")
        assert Path(root, name).exists(), f"{name} is missing from ONNXFERRY_RIGS"
        return Path(root, name)

    return find


@pytest.fixture(scope="session")
def sample():
    from onnxferry.data import load_data

    return load_data("fashion-sample")


@pytest.fixture(scope="session")
def run(tmp_path_factory, sample):
    """A small trained and exported run. Tests must not change it."""
    from onnxferry_export import export
    from onnxferry_train import TrainingOptions, train

    folder = tmp_path_factory.mktemp("shared") / "run"
    trained = train(sample, folder, TrainingOptions(recipe="fast", device="cpu"))
    spec = trained.spec
    export(trained.module, folder / "model", labels=spec.labels, preprocessing=spec.preprocessing, data=sample)
    return folder


@pytest.fixture(scope="session")
def model(run):
    return run / "model"


@pytest.fixture(scope="session")
def classifier(model):
    from onnxferry import Classifier

    return Classifier(model, provider="cpu", precision="int8")


@pytest.fixture
def picture(tmp_path, sample):
    """A PNG of an ankle boot."""
    from support import save

    return save(tmp_path / "boot.png", sample.test.images[sample.test.targets == 9][0, ..., 0])


@pytest.fixture
def double(monkeypatch, tmp_path):
    """Installs a double of ONNX Runtime's accelerators, and returns a function that lists the sessions opened on it."""
    from support.accelerators import DOUBLES

    from onnxferry.providers import plugins, windows_ml

    def install(provider, **settings):
        monkeypatch.setenv("ORT_DOUBLE", json.dumps({"provider": provider, "folder": str(tmp_path), **settings}))
        monkeypatch.setenv("ONNXFERRY_CACHE", str(tmp_path / "cache"))
        monkeypatch.syspath_prepend(DOUBLES)
        if settings.get("plugin"):
            monkeypatch.syspath_prepend(DOUBLES / "windowsml_double")
        monkeypatch.setattr(plugins, "_versions", {})
        monkeypatch.setattr("onnxferry.providers.verify.trial._process_using", {})
        monkeypatch.chdir(tmp_path)
        import ort_double

        ort_double.install(monkeypatch.setattr)
        (tmp_path / "events").touch()
        return lambda key="provider": [
            event for event in map(json.loads, (tmp_path / "events").read_text().splitlines()) if key in event
        ]

    yield install
    sys.modules.pop("windowsml", None)
    windows_ml._catalog.cache_clear()


def pytest_addoption(parser):
    parser.addoption("--fail-on-skip", action="store_true", help="treat a skipped test as a failure")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--fail-on-skip"):
        report.outcome = "failed"
    return report
