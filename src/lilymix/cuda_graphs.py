"""Record a model's training passes as CUDA graphs, one pair for each shape of batch, and replay them.

Our models' steps are thousands of small kernels, which Python launches more slowly than a GPU runs them.
The graphs of `torch.compile` need the whole model compiled, which takes minutes. `make_graphed_callables` keeps a
copy of all gradients for each shape, and must run before the model is wrapped for several GPUs.
"""

import copy
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from lilymix.errors import LilymixError, first_line

logger = logging.getLogger(__name__)

# Graphs keep their activations beside those of a new shape's trial run. A step that large waits for no kernel launch.
MAX_MEMORY_SHARE = 0.3


def map_tensors(value: Any, change: Callable[[Tensor], Any]) -> Any:
    """The same nest of mappings, lists and dataclasses, with each tensor changed."""
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, Mapping):
        return type(value)(**{name: map_tensors(item, change) for name, item in value.items()})
    if isinstance(value, list | tuple):
        return type(value)(map_tensors(item, change) for item in value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = (field.name for field in dataclasses.fields(value) if field.init)
        return dataclasses.replace(value, **{name: map_tensors(getattr(value, name), change) for name in names})
    return value


def tensors_of(value: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(value, found.append)
    return found


def with_tensors(value: Any, tensors: Sequence[Tensor]) -> Any:
    remaining = iter(tensors)
    return map_tensors(value, lambda _: next(remaining))


class Recorder:
    """Records graphs that share one pool of memory. So none may run between a forward pass and its backward."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.stream = torch.cuda.Stream(device)
        self.pool = torch.cuda.graph_pool_handle()
        self.memory = torch.cuda.get_device_properties(device).total_memory

    def forget(self) -> None:
        self.pool = torch.cuda.graph_pool_handle()

    def try_out(self, forward: Callable[[], None], backward: Callable[[], None]) -> int:
        """Run both once, so that kernels are compiled and chosen. Give the bytes that are kept between the two."""
        self.stream.wait_stream(torch.cuda.current_stream())
        # A resumed run meets its shapes at other steps, and must still draw the same dropout.
        with torch.cuda.stream(self.stream), torch.random.fork_rng([self.device]):
            before = torch.cuda.memory_allocated()
            forward()
            kept = torch.cuda.memory_allocated() - before
            backward()
        torch.cuda.synchronize()
        return kept

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        graph = torch.cuda.CUDAGraph()
        try:
            # Other threads go on pinning batches and watching collectives.
            with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
                work()
        except RuntimeError as error:
            raise LilymixError(
                f"The training step cannot be recorded as a CUDA graph ({first_line(error)}). Give --cuda_graphs false."
            ) from error
        return graph.replay


class _Passes:
    """The forward and backward pass for one shape. They read and write only buffers, whose addresses stay fixed."""

    replay_forward: Callable[[], None]
    replay_backward: Callable[[], None]

    def __init__(self, graphed: "GraphedForward", inputs: dict[str, Any]) -> None:
        self._graphed = graphed
        self.inputs = graphed.buffers_like("input", tensors_of(inputs))
        self._arguments = with_tensors(inputs, self.inputs)
        self._rounded = {
            name: graphed.buffer(("rounded", name), matrix.shape, graphed.dtype)
            for name, matrix in graphed.matrices.items()
        }
        self.weights: list[nn.Parameter] = []

    def forward(self) -> None:
        if self._rounded:  # all at once, where autocast would launch a kernel for each matrix and for its gradient
            with torch.no_grad():
                torch._foreach_copy_(list(self._rounded.values()), list(self._graphed.matrices.values()))
        # Fresh leaves on the same memory, as the weights' autograd nodes belong to the default stream and to DDP.
        named = self._graphed.weights
        values = {**named, **self._rounded}
        self._leaves = {name: nn.Parameter(values[name].detach(), named[name].requires_grad) for name in named}
        result = self._graphed.run_eagerly(self._leaves, map_tensors(self._arguments, lambda tensor: tensor))
        self._results = tensors_of(result)
        self.outputs = self._graphed.buffers_like("output", self._results)
        self.structure = with_tensors(result, self.outputs)
        self.differentiable = [index for index, tensor in enumerate(self._results) if tensor.requires_grad]
        self.output_gradients = self._graphed.buffers_like("gradient", [self.outputs[i] for i in self.differentiable])
        for buffer, tensor in zip(self.outputs, self._results, strict=True):
            buffer.copy_(tensor.detach())

    def backward(self) -> None:
        results = [self._results[index] for index in self.differentiable]
        trained = {name: leaf for name, leaf in self._leaves.items() if leaf.requires_grad}
        self._results, self._leaves = [], {}
        if not results:
            return
        with torch.autocast(results[0].device.type, enabled=False):
            found = torch.autograd.grad(results, list(trained.values()), self.output_gradients, allow_unused=True)
        used = [(name, gradient) for name, gradient in zip(trained, found, strict=True) if gradient is not None]
        # The optimiser is fastest on aligned memory.
        used.sort(key=lambda item: (str(item[1].dtype), item[1].numel() % 4 != 0))
        self.weights = [self._graphed.weights[name] for name, _ in used]
        self.gradients: list[tuple[Tensor, list[int]]] = []  # for each precision, all in one buffer and their sizes
        for dtype, group in groupby((gradient.flatten() for _, gradient in used), key=lambda gradient: gradient.dtype):
            parts = list(group)
            sizes = [len(part) for part in parts]
            self.gradients.append((torch.cat(parts, out=self._graphed.buffer("weights", (sum(sizes),), dtype)), sizes))


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, graphed: "GraphedForward", passes: _Passes, *weights: Tensor) -> tuple[Tensor, ...]:
        passes.replay_forward()
        graphed.replays += 1
        context.graphed, context.passes, context.replay = graphed, passes, graphed.replays
        outputs = tuple(buffer.clone() for buffer in passes.outputs)
        context.mark_non_differentiable(*(out for i, out in enumerate(outputs) if i not in passes.differentiable))
        return outputs

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        passes = context.passes
        if context.graphed.replays != context.replay:
            raise LilymixError("With CUDA graphs a loss may call the model only once. Give --cuda_graphs false.")
        context.graphed.replays += 1
        for buffer, index in zip(passes.output_gradients, passes.differentiable, strict=True):
            buffer.copy_(gradients[index])
        passes.replay_backward()
        parts = (part for flat, sizes in passes.gradients for part in flat.to(torch.float32, copy=True).split(sizes))
        return None, None, *(part.view(weight.shape) for part, weight in zip(parts, passes.weights, strict=True))


class GraphedForward:
    """Stands in for a model's `forward`, and replays it in training mode. The host must read no tensor's value there.

    Args:
        compile_layers: Whether to compile the method that each module names as its `compiled_method`. Layers of one
            kind share their code, so this takes seconds where the whole model takes minutes.
        dtype: That of the autocast under which the model runs.
    """

    def __init__(
        self, model: nn.Module, recorder: Recorder, compile_layers: bool, dtype: torch.dtype = torch.float32
    ) -> None:
        functools.update_wrapper(self, model.forward, updated=())
        self._model = model
        self._forward = model.forward
        self._recorder = recorder
        self.weights = dict(model.named_parameters())
        self.passes: dict[str, _Passes] = {}
        self.replays = 0
        self._buffers: dict[tuple, Tensor] = {}
        self._most_kept = 0
        self._is_recording = False
        layers = [module for module in model.modules() if hasattr(module, "compiled_method")]
        self._compiled = [(layer, str(layer.compiled_method), _compile(layer)) for layer in layers if compile_layers]
        products = (part for layer in layers for part in layer.modules() if isinstance(part, nn.Linear))
        matrices = {weight for product in products for weight in product.parameters() if weight.dtype != dtype}
        self.matrices = {name: weight for name, weight in self.weights.items() if weight in matrices}
        self.dtype = dtype

    def __call__(self, *positional: Any, **inputs: Any) -> Any:
        if self._is_recording or positional or not self._model.training:
            return self._forward(*positional, **inputs)
        tensors = tensors_of(inputs)
        if any(tensor.requires_grad for tensor in tensors) or (passes := self._passes_for(inputs)) is None:
            with self._compiled_layers():
                return self._forward(**inputs)
        for buffer, tensor in zip(passes.inputs, tensors, strict=True):
            buffer.copy_(tensor)
        return with_tensors(passes.structure, _Replay.apply(self, passes, *passes.weights))

    def __deepcopy__(self, memo: dict) -> Callable:
        """A copy of the model, such as a callback's moving average, gets the plain `forward`."""
        return copy.deepcopy(self._forward, memo)

    def _passes_for(self, inputs: dict[str, Any]) -> _Passes | None:
        """None once a step has proved too large for graphs."""
        shapes = map_tensors(inputs, lambda tensor: (*tensor.shape, tensor.dtype))
        trained = hash(tuple(weight.requires_grad for weight in self.weights.values()))
        key = f"{shapes} {trained} {torch.is_grad_enabled()}"
        if key in self.passes:
            return self.passes[key]
        if self._most_kept > MAX_MEMORY_SHARE * self._recorder.memory:
            return None
        self.replays += 1
        passes = _Passes(self, inputs)
        for buffer, tensor in zip(passes.inputs, tensors_of(inputs), strict=True):
            buffer.copy_(tensor)
        kept = self._recorder.try_out(passes.forward, passes.backward)
        if kept > 1.1 * self._most_kept:
            # The pool's blocks are too small for this shape, and would lie idle beside new ones.
            self._most_kept = kept
            self.passes.clear()
            self._recorder.forget()
            if kept > MAX_MEMORY_SHARE * self._recorder.memory:
                logger.info("A step keeps %.0f GiB, so it runs without CUDA graphs.", kept / 2**30)
                self._buffers.clear()
                return None
        passes.replay_forward = self._recorder.record(passes.forward)
        if passes.differentiable:
            passes.replay_backward = self._recorder.record(passes.backward)
        else:
            passes.backward()  # it only lets go of the results
        self.passes[key] = passes
        return passes

    def run_eagerly(self, weights: Mapping[str, Tensor], inputs: dict[str, Any]) -> Any:
        self._is_recording = True
        try:
            with self._compiled_layers():
                return torch.func.functional_call(self._model, dict(weights), kwargs=inputs)
        finally:
            self._is_recording = False

    def buffer(self, role: object, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """All shapes' passes share their buffers, as far as those have one shape."""
        key = (role, tuple(shape), dtype)
        if key not in self._buffers:
            self._buffers[key] = torch.zeros(shape, dtype=dtype, device=self._recorder.device)
        return self._buffers[key]

    def buffers_like(self, role: str, tensors: Sequence[Tensor]) -> list[Tensor]:
        return [self.buffer((role, index), tensor.shape, tensor.dtype) for index, tensor in enumerate(tensors)]

    @contextmanager
    def _compiled_layers(self) -> Iterator[None]:
        with ExitStack() as stack:
            if torch.is_grad_enabled():  # a pass without gradients is too short to repay a further compilation
                for module, name, method in self._compiled:
                    stack.enter_context(replaced(module, name, method))
            yield


def _compile(layer: Any) -> Callable[..., Tensor]:
    compiled = torch.compile(getattr(layer, layer.compiled_method), dynamic=False)
    if not getattr(layer, "rows_vary", False):
        return compiled

    def call(*arguments: Tensor | None) -> Tensor:
        for tensor in tensors_of(arguments):
            torch._dynamo.maybe_mark_dynamic(tensor, 0)
        return compiled(*arguments)

    return call


@contextmanager
def replaced(module: nn.Module, name: str, method: Callable) -> Iterator[None]:
    """Give one module another method for a while."""
    attributes = vars(module)
    earlier = attributes.get(name)
    attributes[name] = method
    try:
        yield
    finally:
        if earlier is None:
            del attributes[name]
        else:
            attributes[name] = earlier
