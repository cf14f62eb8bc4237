"""Run a lilymix command as a machine without an accelerator would, in float32."""

import os
import sys
from functools import cache

import torch

from lilymix_cli.main import main

if __name__ == "__main__":
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    torch.accelerator.current_accelerator = lambda check_available=False: None
    for backend in (torch.cuda, torch.backends.mps, torch.xpu):
        backend.is_available = cache(lambda: False)  # dynamo looks for the cache around the real one
    torch.cpu.get_capabilities = dict
    sys.exit(main())
