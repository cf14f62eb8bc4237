import pytest

from tests.support.frames import write_tours
from tests.support.lily import save_tiny_lily
from tests.support.navigation import write_task


@pytest.fixture(scope="session")
def task(tmp_path_factory):
    """The folder of a tiny R2R and REVERIE task, with an untrained Lily in `lily`."""
    return write_task(tmp_path_factory.mktemp("task"))


@pytest.fixture(scope="session")
def tours(tmp_path_factory):
    return write_tours(tmp_path_factory.mktemp("pretrain") / "tours")


@pytest.fixture(scope="session")
def start(tmp_path_factory):
    """An untrained Lily for the features of `tours`."""
    return save_tiny_lily(tmp_path_factory.mktemp("pretrain") / "start")
