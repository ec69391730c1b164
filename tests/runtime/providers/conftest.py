from types import SimpleNamespace

import pytest
from support.accelerators import BATCH, FP32, measured

from onnxferry import Classifier
from onnxferry.providers.verify import child, outcomes


@pytest.fixture(scope="module")
def expected():
    return Classifier(FP32, "cpu").logits(BATCH)


@pytest.fixture
def trials(monkeypatch):
    """Made-up trials. Fill `outcomes` by provider; `tried` lists the provider of each trial."""
    made_up = SimpleNamespace(outcomes={}, tried=[])

    def run_trial(candidate, timeout=None, watch=None):
        made_up.tried.append(candidate.device.provider)
        return made_up.outcomes.get(candidate.device.provider, measured(1))

    monkeypatch.setattr(outcomes, "run_trial", run_trial)
    monkeypatch.setattr(child, "run_trial_in_child", run_trial)
    return made_up
