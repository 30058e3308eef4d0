import pytest

from inr_cli.tasks.pde.spec import read_spec


@pytest.fixture
def spec(tmp_path):
    """Writes a spec, given as text or bytes, and returns its path."""

    def write(content):
        path = tmp_path / "spec.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def problem(spec):
    return lambda content: read_spec(spec(content))
