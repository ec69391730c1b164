import httpx
import pytest
from support import encoded
from support.serving import serving


@pytest.fixture(scope="module")
def client(model):
    with serving(model, "--precision", "int8") as (address, _), httpx.Client(base_url=address) as client:
        yield client


@pytest.fixture(scope="module")
def files(sample):
    return [encoded(image[..., 0]) for image in sample.test.images[:200]]
