import torch

from lilymix import devices


def test_torch_leaves_a_core_to_each_worker_and_gets_it_back(monkeypatch):
    monkeypatch.setattr(devices, "cores_per_process", lambda: 4)
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        for workers, expected in (0, 4), (1, 3), (9, 1):
            with devices.leaving_cores(workers):
                assert torch.get_num_threads() == expected
            assert torch.get_num_threads() == 4
    finally:
        torch.set_num_threads(before)
