"""Fixtures that run a test on every backend, and through each of a backend's kernels."""

import pytest

from tests.routes import FAST_ROUTES, take_route


@pytest.fixture(params=["numpy", *FAST_ROUTES])
def backend(request):
    """The `backend` argument for `fit`."""
    with take_route(request.param) as name:
        yield name


@pytest.fixture(params=FAST_ROUTES)
def fast_backend(request):
    """The same, for tests that compare with the reference."""
    with take_route(request.param) as name:
        yield name
