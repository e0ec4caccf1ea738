"""What the tests of this folder share."""

import pytest


@pytest.fixture(params=["cuda", "cpu"])
def compiler(request):
    """A target for tests that only compile, which needs no GPU."""
    return request.param
