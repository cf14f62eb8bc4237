import pytest

from tests.support.navigation import write_task


@pytest.fixture(scope="session")
def task(tmp_path_factory):
    """The folder of a tiny R2R and REVERIE task, with an untrained Lily in `lily`."""
    return write_task(tmp_path_factory.mktemp("task"))
