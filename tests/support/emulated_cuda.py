"""A CUDA GPU whose kernels run on the CPU, for the tests of tests/gpu on a machine without one.

Its tensors say that they are on `cuda:0`. So every library takes its CUDA path, autocast follows CUDA's rules, and
mixing them with the CPU's tensors is an error. A graph replays its kernels on the memory that it recorded, and cannot
wait for the host. This shows nothing of speed, memory, streams, flash attention or compiled layers.

It needs Linux and a CUDA build of torch, on whose private parts it leans.
"""

import contextlib
import ctypes
import os
import threading
from pathlib import Path
from types import SimpleNamespace

import torch
import torch._dynamo
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
CUDA = torch.device("cuda", 0)
OWNER = os.getpid()
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
COPIES = {aten.copy_.default, aten._foreach_copy_.default}
INDEXING = {aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default}
WAITING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
# Only CUDA's softmax takes a half and gives a float.
CPU_KERNELS = {
    **{
        op: lambda values, axis, widen, op=op: op(values.float() if widen else values, axis, False)
        for op in (aten._softmax.default, aten._log_softmax.default)
    },
    **{
        op: lambda gradient, output, axis, dtype, op=op: op(gradient, output, axis, gradient.dtype).to(dtype)
        for op in (aten._softmax_backward_data.default, aten._log_softmax_backward_data.default)
    },
}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return dispatch(op, args, kwargs or {})

    def tolist(self):
        return self.detach().cpu().tolist()

    def __format__(self, spec):
        return format(self.detach().cpu(), spec)

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        vars(copy).update(vars(self))
        return copy


class Emulation(TorchDispatchMode):
    """For the operators that make a tensor on the device, and take none."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return dispatch(op, args, kwargs or {})


class Stream:
    def __init__(self, *_):
        pass

    wait_stream = __init__


class Graph:
    recording = None

    def __init__(self):
        self.launches = []

    @contextlib.contextmanager
    def record(self, *_, **__):
        Graph.recording = self
        try:
            yield
        finally:
            Graph.recording = None

    def replay(self):
        for launch, outputs in self.launches:
            with no_dispatch(), torch.no_grad():
                for output, fresh in zip(tree_leaves(outputs), tree_leaves(launch()), strict=True):
                    if isinstance(output, torch.Tensor) and output is not fresh:
                        output.copy_(fresh)


def to_device(tensor):
    """The same memory."""
    if os.getpid() != OWNER:
        raise RuntimeError("A forked process cannot use CUDA.")
    with no_dispatch():
        return torch.Tensor._make_subclass(OnDevice, tensor, False, dispatch_device=True, device_for_backend_keys=CUDA)


def to_host(tensor):
    """The same memory."""
    with no_dispatch():
        layout = tensor.storage_offset(), tensor.shape, tensor.stride()
        return torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage(), *layout)


def dispatch(op, args, kwargs):
    if op is torch.ops.prim.device.default:
        return CUDA if isinstance(args[0], OnDevice) else op(*args)
    kwargs = kwargs | ({"pin_memory": False} if kwargs.get("pin_memory") else {})
    given = tree_leaves((args, kwargs))
    target = next((each for each in given if isinstance(each, torch.device)), None)
    if not any(isinstance(each, OnDevice) for each in given) and getattr(target, "type", None) != "cuda":
        return op(*args, **kwargs)
    if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), COMPOSITE):
        with Emulation():
            return op._op_dk(COMPOSITE, *args, **kwargs)
    if op.is_view and torch.is_inference_mode_enabled() and not args[0].is_inference():
        with torch.inference_mode(False), torch.no_grad(), no_dispatch():
            return dispatch(op, args, kwargs)
    stays = target is None or target.type == "cuda"
    check_devices(op, args, given)
    if Graph.recording and (not stays or waits_for_host(op, args, given)):
        raise RuntimeError(f"{op} cannot be recorded, since it involves the host.")
    return launch(op, args, kwargs, stays)


def on_host(values):
    """Without single numbers, which any kernel takes."""
    return [each for each in values if isinstance(each, torch.Tensor) and not isinstance(each, OnDevice) and each.dim()]


def check_devices(op, args, given):
    allowed = args[1] if op in INDEXING and isinstance(args[0], OnDevice) else ()
    strangers = [tensor for tensor in on_host(given) if not any(tensor is index for index in allowed)]
    if strangers and op not in COPIES and any(isinstance(each, OnDevice) for each in given):
        raise RuntimeError(f"{op} was given tensors on cuda:0 and on the CPU.")
    if any(isinstance(each, torch.Generator) for each in given):
        raise RuntimeError(f"{op} was given a generator on the CPU.")


def waits_for_host(op, args, given):
    if op in INDEXING:
        return bool(on_host(given)) or any(index is not None and index.dtype == torch.bool for index in args[1])
    is_transfer = op in (*COPIES, aten._to_copy.default) and any(type(each) is torch.Tensor for each in given)
    return is_transfer or bool(WAITING & set(op.tags))


def launch(op, args, kwargs, stays):
    originals = {}

    def unwrap(value):
        if isinstance(value, torch.Tensor):
            plain = to_host(value) if isinstance(value, OnDevice) else value
            originals[id(plain)] = value
            return plain
        return torch.device("cpu") if isinstance(value, torch.device) else value

    def wrap(value):
        if id(value) not in originals:
            return to_device(value) if stays and isinstance(value, torch.Tensor) else value
        original = originals[id(value)]
        if (original.shape, original.stride()) != (value.shape, value.stride()):  # as after `resize_`
            with no_dispatch():
                original.data = to_device(value)
        return original

    plain_args, plain_kwargs = tree_map(unwrap, (args, kwargs))

    def kernel():
        with no_dispatch(), torch.autocast("cpu", enabled=False):
            return CPU_KERNELS.get(op, op)(*plain_args, **plain_kwargs)

    outputs = kernel()
    if Graph.recording and not op.is_view:
        Graph.recording.launches.append((kernel, outputs))
    return tree_map(wrap, outputs)


def attention(queries, keys, values, attn_mask=None, dropout_p=0.0, is_causal=False, **options):
    """Choosing a fused kernel would ask the driver."""
    if torch.is_autocast_enabled(queries.device.type):
        dtype = torch.get_autocast_dtype(queries.device.type)
        queries, keys, values = (each.to(dtype) for each in (queries, keys, values))
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0, -torch.inf).to(queries.dtype)
    with torch.autocast(queries.device.type, enabled=False):
        arguments = queries, keys, values, attn_mask, dropout_p, is_causal
        return torch._scaled_dot_product_attention_math(*arguments, **options)[0]


def deny_driver_contexts():
    """A backward pass asks the driver for its streams, unless `CUDAHooks::hasPrimaryContext` is false."""
    get_hooks = ctypes.CDLL(Path(torch.__file__).parent / "lib/libtorch_cpu.so")._ZN2at6detail12getCUDAHooksEv
    get_hooks.restype = ctypes.POINTER(ctypes.c_void_p)
    hooks, header, slots = get_hooks(), 2, 128
    methods = (ctypes.c_void_p * slots).from_buffer_copy(ctypes.string_at(hooks[0] - 8 * header, 8 * slots))
    methods[header + 4] = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p)  # any function that returns 0
    hooks[0] = ctypes.addressof(methods) + 8 * header
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(methods))  # torch uses the table after Python has ended


def emulate_cuda():
    """For the rest of this process. Call it before anything asks for a GPU."""
    torch._dynamo.trace_rules.get_torch_obj_rule_map()  # it looks for the real functions
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_multithreading_enabled(False)
    deny_driver_contexts()
    answers = {
        **dict.fromkeys(["_lazy_init", "set_device", "synchronize", "empty_cache", "set_rng_state"]),
        **dict.fromkeys(["current_device", "memory_allocated", "graph_pool_handle"], 0),
        **dict.fromkeys(["is_available", "is_bf16_supported"], True),
        "current_stream": Stream(),
        "stream": contextlib.nullcontext(),
        "device_count": 1,
        "get_device_capability": (9, 0),
        "get_device_properties": SimpleNamespace(total_memory=8 * 2**30, major=9, minor=0),
        "get_rng_state": torch.zeros(1, dtype=torch.uint8),
        "is_current_stream_capturing": False,
    }
    for name, answer in answers.items():
        for module in torch.cuda, torch.cuda.random:
            setattr(module, name, lambda *_, answer=answer, **__: answer)
    torch.cuda.Stream = Stream
    torch.cuda.CUDAGraph = Graph
    torch.cuda.graph = Graph.record
    torch.accelerator.current_accelerator = lambda check_available=False: torch.device("cuda")
    torch.accelerator.current_device_index = lambda: 0
    torch.accelerator.set_device_index = lambda _: None
    torch.backends.cudnn.enabled = False
    torch.backends.cuda.can_use_flash_attention = lambda *_: False
    torch.nn.functional.scaled_dot_product_attention = attention
    torch.Tensor.pin_memory = lambda tensor, *_: tensor
    torch.__future__.set_swap_module_params_on_conversion(True)  # or moving a model would untie its weights

    run_thread = threading.Thread._bootstrap_inner

    def emulating(thread):
        torch._C._set_only_lift_cpu_tensors(True)
        with contextlib.nullcontext() if thread.daemon else Emulation():  # a daemon would abort as Python ends
            run_thread(thread)

    threading.Thread._bootstrap_inner = emulating
    torch._C._set_only_lift_cpu_tensors(True)  # so that `torch.tensor` goes through `dispatch`
    Emulation().__enter__()


if __name__ == "__main__":
    emulate_cuda()
    from lilymix_cli.main import main

    raise SystemExit(main())
