"""Load a build's transformers models, refusing any with missing weights."""

from typing import Any

import torch
import transformers

from lilymix.errors import LilymixError
from lilymix.hub.locations import load_pretrained
from lilymix.textfiles import StrPath


def load_strict(auto_class: Any, source: StrPath, device: torch.device, **options: Any) -> Any:
    """A model in inference mode, all of whose weights came from `source`."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # DETR's checkpoint has spare counters, which draw a table of warnings
    try:
        model, loading = load_pretrained(auto_class, source, output_loading_info=True, **options)
    finally:
        transformers.logging.set_verbosity(verbosity)
    if loading["missing_keys"]:
        raise LilymixError(
            f"{source} has no weights for {min(loading['missing_keys'])}, so its answers would be random. "
            f"Give a trained {type(model).__name__}."
        )
    return model.to(device).eval().requires_grad_(False)
