"""Where the models run, and in which precision."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, TypeVar

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from lilymix.workers import cores_per_process

if TYPE_CHECKING:
    from transformers import TrainingArguments

T = TypeVar("T")

AUTOCAST_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}  # by Accelerate's `mixed_precision`


def default_device() -> torch.device:
    """This process's accelerator if there is one, else the CPU."""
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def use_one_gpu(args: "TrainingArguments") -> None:
    """Keep Trainer from `DataParallel`, which it takes for several GPUs without a launcher.

    That cuts every tensor of a batch alike, though their rows differ, and its replicas cannot tell their device.
    """
    args._n_gpu = min(args.n_gpu, 1)


@contextmanager
def leaving_cores(count: int) -> Iterator[None]:
    """Keep torch's threads off `count` cores. One that shares its core with a worker holds up all the others."""
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, min(threads, cores_per_process() - count)) if count else threads)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """On CUDA the host goes on without waiting for the device. On Apple's MPS such a copy can read freed memory."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes in it; emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if native else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    return torch.autocast(device.type, dtype=torch.bfloat16, enabled=dtype == torch.bfloat16)


def infer(device: torch.device, dtype: torch.dtype, work: Callable[[], T]) -> T:
    """Run a model's `work` in inference mode and in `dtype`. On a CUDA GPU, the work of all threads takes turns.

    That bounds its memory, and cuDNN, which keeps its plans by thread, then plans each shape once.
    """

    def run() -> T:
        with torch.inference_mode(), autocast(device, dtype):
            return work()

    def run_on_gpu() -> T:
        # cuDNN's attention takes longer to plan a new batch size than to run it a hundred times.
        with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
            return run()

    if device.type != "cuda":
        return run()
    return (
        _gpu_thread(torch.cuda.current_device() if device.index is None else device.index).submit(run_on_gpu).result()
    )


@cache
def _gpu_thread(index: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "gpu", torch.cuda.set_device, (index,))


def cast_weights(model: torch.nn.Module, dtype: torch.dtype) -> None:
    """Store matrix weights as autocast will use them, which saves a copy of the model on every batch."""
    for module in model.modules():
        if isinstance(module, torch.nn.Linear | torch.nn.Conv2d):
            module.to(dtype)
