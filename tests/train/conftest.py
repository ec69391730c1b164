from dataclasses import replace

import pytest


@pytest.fixture(scope="module")
def small(sample):
    return replace(sample, train=sample.train.balanced(300), validation=sample.validation.balanced(100))
