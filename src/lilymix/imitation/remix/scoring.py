"""Run a function over steps once, shared among processes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset
from tqdm.auto import tqdm
from transformers import TrainingArguments

from lilymix.devices import AUTOCAST_DTYPES
from lilymix.mixing.sampler import keep_batch, loader_options

Batch = dict[str, torch.Tensor]


def map_batches(
    function: Callable[[Batch, np.ndarray], torch.Tensor],
    examples: Dataset,
    count: int,
    width: int,
    args: TrainingArguments,
    description: str | None = None,
) -> np.ndarray:
    """(count, width) the results of `function(batch, indices)`, complete on every process."""
    size = args.per_device_eval_batch_size
    chunks: list[Any] = [np.arange(start, min(start + size, count)) for start in range(0, count, size)]
    chunks = chunks[args.process_index :: args.world_size]
    loader = DataLoader(examples, batch_sampler=chunks, collate_fn=keep_batch, **loader_options(args))
    results = torch.zeros(count, width, device=args.device)
    hidden = description is None or args.disable_tqdm or args.process_index > 0
    with torch.no_grad():
        for indices, batch in zip(chunks, tqdm(loader, desc=description, disable=hidden, leave=False), strict=True):
            batch = {name: values.to(args.device) for name, values in batch.items()}
            results[indices[0] : indices[-1] + 1] = function(batch, indices)
    if args.world_size > 1:
        torch.distributed.all_reduce(results)
    return results.cpu().numpy()


@contextmanager
def training_precision(args: TrainingArguments) -> Iterator[None]:
    """The autocast that Trainer uses, so that a stored loss compares with the proxy's."""
    dtype = AUTOCAST_DTYPES.get(args.mixed_precision)  # a launcher may have set it
    with torch.autocast(args.device.type, dtype, enabled=dtype is not None):
        yield
