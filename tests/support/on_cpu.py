"""Run a lilymix command as a machine without an accelerator would, in float32."""

import os
import sys
from functools import cache

import torch

from lilymix_cli.main import main


def draw_other_masks():
    """A GPU draws other dropout masks than the CPU does from one seed. So must a CPU that is compared with a CPU."""
    from transformers import Trainer  # only once the accelerator is hidden

    training_step = Trainer.training_step

    def shifted(*args, **kwargs):
        torch.rand(1)
        return training_step(*args, **kwargs)

    Trainer.training_step = shifted


if __name__ == "__main__":
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    torch.accelerator.current_accelerator = lambda check_available=False: None
    for backend in (torch.cuda, torch.backends.mps, torch.xpu):
        backend.is_available = cache(lambda: False)  # dynamo looks for the cache around the real one
    torch.cpu.get_capabilities = dict
    draw_other_masks()
    sys.exit(main())
