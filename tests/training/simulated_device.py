"""A second device, "sim", whose tensors hold real values and have the limits of Apple's MPS.

It raises on float64, on operations that mix it with the CPU, on non-blocking copies, and on
channels-last input to BatchNorm and pooling. Importing it changes torch for
the whole process, so tests import it in a process of their own.
"""

import torch
from lightning.fabric.utilities import apply_func
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("sim")
DEVICE, CPU = torch.device("sim", 0), torch.device("cpu")
aten = torch.ops.aten

TAKE_CPU_TENSORS = {
    *(aten.copy_, aten.index, aten.index_put_, aten._index_put_impl_),
    aten._has_compatible_shallow_copy_type,
}
# MPS fails in their backward passes, but an error raised there would abort this process.
REFUSE_CHANNELS_LAST = {aten.native_batch_norm, aten.avg_pool2d, aten.max_pool2d_with_indices}
operations_run = set()


class SimulatedTensor(torch.Tensor):
    """A tensor on `DEVICE`, whose values are those of the tensor `on_cpu`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        if values.dtype in (torch.float64, torch.complex128):
            raise TypeError(f"the device has no {values.dtype}")
        layout = values.shape, values.stride(), values.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=DEVICE)
        tensor.on_cpu = values
        return tensor

    # torch serves these without the dispatcher, by reading the storage.
    def __repr__(self):
        return f"SimulatedTensor({self.on_cpu})"

    def __format__(self, specification):
        return format(self.on_cpu, specification)

    def __reduce_ex__(self, protocol):
        return self.on_cpu.detach().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        return self.detach().clone()

    def tolist(self):
        return self.on_cpu.tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        # Inference mode hands over composite operations, such as `to`, whole.
        if operation.has_kernel_for_dispatch_key("CompositeImplicitAutograd"):
            with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.Python, False):
                return operation.decompose(*args, **kwargs)
        check_limits(operation, args, kwargs)
        operations_run.add(operation.overloadpacket)
        cpu_args, cpu_kwargs = tree_map(_on_cpu, (args, kwargs))
        result = operation(*cpu_args, **cpu_kwargs)
        if kwargs.get("device") == CPU:
            return result
        inputs = {id(_on_cpu(each)): each for each in _tensors((args, kwargs))}

        def on_device(values):
            if operation.is_view or id(values) not in inputs:
                return cls(values)
            changed = inputs[id(values)]  # in place
            if (changed.shape, changed.stride()) != (values.shape, values.stride()):
                with torch.utils._mode_utils.no_dispatch():
                    changed.data = cls(values)
            return changed

        return tree_map_only(torch.Tensor, on_device, result)


def check_limits(operation, args, kwargs):
    name = operation.overloadpacket
    uses_cpu = any(each.is_cpu and each.ndim for each in _tensors((args, kwargs)))
    if uses_cpu and name not in TAKE_CPU_TENSORS:
        raise RuntimeError(f"{name} got tensors on both the device and the CPU")
    if kwargs.get("non_blocking") or (name is aten.copy_ and any(args[2:])):
        raise RuntimeError("a non-blocking copy can read memory that has been freed")
    if name in REFUSE_CHANNELS_LAST and not args[0].is_contiguous():
        raise RuntimeError(f"{name} needs contiguous input")


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _on_cpu(value):
    if isinstance(value, SimulatedTensor):
        return value.on_cpu
    return CPU if isinstance(value, torch.device) else value


class Strategy(SingleDeviceStrategy):
    """For `trainer.strategy`."""

    def __init__(self):
        accelerator = CPUAccelerator()
        accelerator.setup_device = lambda device: None
        super().__init__(DEVICE, accelerator)


class _Move(torch.autograd.Function):
    """From the CPU to the device or back, with gradients."""

    @staticmethod
    def forward(context, tensor):
        return SimulatedTensor(tensor.detach()) if tensor.is_cpu else tensor.on_cpu.clone()

    backward = forward


def _through_cpu(recurrent_layer):
    """torch's own code for these layers on other devices needs fused kernels."""

    def call(*args):
        if args[0].is_cpu:
            return recurrent_layer(*args)
        result = recurrent_layer(*tree_map_only(torch.Tensor, _Move.apply, args))
        return tree_map_only(torch.Tensor, _Move.apply, result)

    return call


def _creating(operation):
    return lambda *args, **kwargs: SimulatedTensor(operation(*args, **kwargs | {"device": CPU}))


def _copy_from(source, target, non_blocking=False):
    target.on_cpu.copy_(_on_cpu(source))
    return target


# These have no input on the device, or do not pass through `__torch_dispatch__`.
_kernels = torch.library.Library("aten", "IMPL")
_kernels.impl("_copy_from", _copy_from, "PrivateUse1")
_ranges = aten.arange.default, aten.arange.start, aten.arange.start_step
for _each in aten.empty.memory_format, aten.empty_strided.default, *_ranges:
    _kernels.impl(_each, _creating(_each), "PrivateUse1")
torch._VF.lstm, torch._VF.gru = _through_cpu(torch.lstm), _through_cpu(torch.gru)
torch.sim.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
torch.autograd.set_multithreading_enabled(False)
torch.__future__.set_overwrite_module_params_on_conversion(True)
apply_func._BLOCKING_DEVICE_TYPES += ("sim",)  # where Lightning lists "mps"
