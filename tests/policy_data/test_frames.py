import pytest

from lilymix.policy_data.frames import decoding_workers


@pytest.mark.parametrize(("cores", "gpus", "workers"), [(64, 1, 12), (32, 8, 3), (4, 8, 0)])
def test_the_gpus_of_a_machine_share_its_cores(monkeypatch, cores, gpus, workers):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(cores), raising=False)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(gpus))
    assert decoding_workers() == workers
