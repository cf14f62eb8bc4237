"""The part of our trainers that keeps a GPU busy."""

import logging
import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import torch
from accelerate import DistributedType
from transformers import Trainer

from lilymix.cuda_graphs import GraphedForward, Recorder, replaced
from lilymix.devices import AUTOCAST_DTYPES

logger = logging.getLogger(__name__)

# Compiling takes up to a minute, which a shorter run does not win back.
MIN_COMPILED_STEPS = 2000
_KNOWN_PACKAGES = {"lilymix", "timm", "torch", "transformers"}
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


class GPUTrainer(Trainer):
    """On a CUDA GPU, the steps of a model that has a `bucket` method are replayed from CUDA graphs.

    `bucket` gives a batch on the model's device in one of a few shapes. With it, a model promises that its forward
    pass reads no tensor's value on the host. The user's own code has made no such promise, so by default
    a step that has any runs plainly. The config's `cuda_graphs` overrides that.
    """

    graphed: GraphedForward | None = None

    def train(self, *args: Any, **kwargs: Any) -> Any:
        with ExitStack() as self._training:
            return super().train(*args, **kwargs)

    def _prepare_for_training(self, *args: Any, **kwargs: Any) -> Any:
        prepared = super()._prepare_for_training(*args, **kwargs)  # it gives the model's `forward` its precision
        if (recorder := self._recorder()) is not None:
            self._replay_steps(recorder, self._training)
        return prepared

    def _replay_steps(self, recorder: Recorder, training: ExitStack) -> None:
        dtype = AUTOCAST_DTYPES.get(self.accelerator.mixed_precision, torch.float32)
        self.graphed = GraphedForward(self.model, recorder, self._compiles_layers(), dtype)
        training.callback(setattr, self, "graphed", None)
        training.callback(self.graphed.passes.clear)  # left to the garbage collector, it could spoil a later recording
        training.enter_context(replaced(self.model, "forward", self.graphed))
        # The filter makes the host wait for each step's loss, and only hides from the log that a run has diverged.
        training.callback(setattr, self.args, "logging_nan_inf_filter", self.args.logging_nan_inf_filter)
        self.args.logging_nan_inf_filter = False

    def _recorder(self) -> Recorder | None:
        args = self.args
        # These wrap or rerun the model's layers in their way, or need kernels that wait for the host.
        conflicts = (
            args.torch_compile,
            any(getattr(module, "gradient_checkpointing", False) for module in self.model.modules()),
            torch.are_deterministic_algorithms_enabled(),
            self.accelerator.distributed_type not in (DistributedType.NO, DistributedType.MULTI_GPU),
        )
        possible = args.device.type == "cuda" and hasattr(self.model, "bucket") and not any(conflicts)
        return Recorder(args.device) if possible and self._wants_graphs() else None

    def _wants_graphs(self) -> bool:
        if (wanted := getattr(self.args, "cuda_graphs", False)) is not None:
            return wanted
        modules = list(self.model.modules())
        code = [type(self), *map(type, modules), *filter(None, self._loss_functions())]
        packages = {str(getattr(each, "__module__", "")).partition(".")[0] for each in code}
        if packages <= _KNOWN_PACKAGES and not any(getattr(module, hooks) for module in modules for hooks in _HOOKS):
            return True
        logger.info("The training step runs code of your own, so it is not replayed. cuda_graphs=True tries that.")
        return False

    def _loss_functions(self) -> list[Callable | None]:
        """Those that the trainer was given."""
        return [self.compute_loss_func]

    def _compiles_layers(self) -> bool:
        if (wanted := getattr(self.args, "compile_layers", None)) is not None:
            return wanted
        has_tools = bool(find_spec("triton") and shutil.which(os.environ.get("CC", "gcc")))
        return has_tools and torch.cuda.get_device_capability() >= (8, 0) and self.state.max_steps >= MIN_COMPILED_STEPS

    def _prepare_inputs(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        if self.graphed is not None and self.model.training:
            return self.model.bucket(inputs)
        return super()._prepare_inputs(inputs)

    def _clip_grad_norm(self, model: torch.nn.Module) -> Any:
        if self.graphed is None:
            return super()._clip_grad_norm(model)
        # Finding the weights anew takes the host longer than clipping takes the GPU.
        return self.accelerator.clip_grad_norm_(list(self.graphed.weights.values()), self.args.max_grad_norm)

    def floating_point_ops(self, inputs: dict[str, Any]) -> int:
        """`Trainer`'s estimate, without counting the weights anew at every step."""
        tokens = inputs.get(getattr(self.model, "main_input_name", "input_ids"))
        return 0 if tokens is None else 6 * tokens.numel() * self._weight_count

    @cached_property
    def _weight_count(self) -> int:
        return self.model.num_parameters(exclude_embeddings=True) if hasattr(self.model, "num_parameters") else 0
