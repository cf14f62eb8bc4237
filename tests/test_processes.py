import pytest

from tests.support.last_collective import WAYS_IN


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS_IN)
def test_ranks_exit_cleanly_while_their_last_collective_is_being_freed(way, tmp_path, torchrun):
    torchrun("-m", "tests.support.last_collective", way, tmp_path)
    assert sorted(path.name for path in tmp_path.glob("freed-*")) == ["freed-0", "freed-1"]
