"""The suite on a real GPU."""

import pytest

from inr_cli.kernels.backend import backend
from tests.kernels.conformance import *  # noqa: F403

pytestmark = pytest.mark.gpu


@pytest.fixture
def target():
    return backend("triton"), "cuda"
