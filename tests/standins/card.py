"""A second PyTorch device with real values. Once this is imported, `tensor.to(CARD)` works.

It refuses what CUDA refuses: mixed devices, `.numpy()` and integer products. It has no autocast, compiler or
inference mode. Import it before any backward pass, since autograd counts its devices once.
"""

import math
from contextlib import contextmanager
from functools import cache, partial
from types import SimpleNamespace

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from standins import count

_setup_privateuseone_for_python_backend("card")
CARD, CPU = torch.device("card", 0), torch.device("cpu")
STATE = SimpleNamespace(like_mps=False)

FACTORIES = (
    "_to_copy arange empty empty_strided eye full linspace ones rand randint randn scalar_tensor zeros"
)
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
NOT_ON_MPS = {"_linalg_eigh", "_linalg_svd", "linalg_lstsq"}  # eigvalsh and svdvals come to these too
FREE = {"_unsafe_view", "alias", "detach", "empty", "empty_like", "empty_strided", "lift_fresh", "new_empty"}
WAITS = {
    "_linalg_check_errors",
    "_linalg_eigh",
    "_linalg_svd",
    "_local_scalar_dense",
    "is_nonzero",
    "nonzero",
}
GATHERS = {"gather", "index", "index_select"}


@contextmanager
def like_mps():
    """The device has no float64, eigh, SVD or lstsq."""
    before, STATE.like_mps = STATE.like_mps, True
    try:
        yield
    finally:
        STATE.like_mps = before


class OnCard(torch.Tensor):
    """`OnCard(tensor)` shares a CPU tensor's memory, which it keeps as `host`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        if STATE.like_mps and host.dtype is torch.float64:
            raise TypeError("Cannot convert a card Tensor to float64 dtype")
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), None, host.dtype, torch.strided, CARD
        )
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return run(op, args, kwargs or {})

    def numpy(self, force=False):
        if not force:
            raise TypeError("can't convert card:0 device type tensor to numpy")
        count.note(waits=1)
        return self.host.detach().numpy().copy()

    def tolist(self):
        count.note(waits=1)
        return self.host.tolist()

    def __dlpack_device__(self):
        return 2, 0  # CUDA's code

    def __reduce_ex__(self, protocol):
        return OnCard, (self.host,)

    def __repr__(self):
        return f"card({self.host})"


@cache
def describe(op):
    return op.overloadpacket.__name__, op.namespace == "anyols", op._schema.is_mutable


def unwrap(values, on_card, on_host):
    """The values with CPU tensors in place of the device's. The two lists collect the tensors met."""
    plain = []
    for value in values:
        if isinstance(value, OnCard):
            on_card.append(value)
            value = value.host
        elif type(value) in (list, tuple):
            value = unwrap(value, on_card, on_host)
        elif type(value) is torch.Tensor and value.ndim:
            on_host.append(value)
        plain.append(value)
    return plain


def wrap(result, written):
    if isinstance(result, torch.Tensor):
        for tensor in written:
            if tensor.host is result:
                return tensor
        return OnCard(result)
    return type(result)(wrap(r, written) for r in result) if isinstance(result, (list, tuple)) else result


def run(op, args, kwargs):
    name, is_ours, writes = describe(op)
    if is_ours:  # its Python body runs on the device's tensors
        return op.redispatch(torch._C.DispatchKeySet(torch._C.DispatchKey.CPU), *args, **kwargs)
    inputs, on_host, stays = [], [], name != "copy_" or isinstance(args[0], OnCard)
    plain = unwrap(args, inputs, on_host)
    if kwargs:
        kwargs = dict(zip(kwargs, unwrap(kwargs.values(), inputs, on_host), strict=True))
        if (device := kwargs.get("device")) is not None:
            stays = device.type == "card"
            kwargs["device"] = CPU if stays else device
    if on_host and not (name in ("copy_", "_to_copy") or (name in INDEXING and isinstance(args[0], OnCard))):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {op}")
    if name in ("mm", "bmm") and not plain[0].is_floating_point():
        raise RuntimeError(f"{name} is not implemented for integers")
    if STATE.like_mps and name in NOT_ON_MPS:
        raise NotImplementedError(f"The operator {op} is not currently implemented for this device")
    result = op._op(*plain, **kwargs)
    if stays:
        result = wrap(result, inputs if writes else ())
    if count.OPEN:
        tally(op, name, inputs, result)
    return result


def tally(op, name, inputs, result):
    outputs = []
    unwrap([result], outputs, [])
    count.note(waits=bool(inputs) and (name in WAITS or (name == "_to_copy" and not outputs)))
    if op.is_view or name in FREE or not any(tensor.numel() for tensor in outputs):
        return
    if name == "linalg_qr" or (name == "_linalg_svd" and max(inputs[0].shape[-2:]) > 32):
        count.note(looped=math.prod(inputs[0].shape[:-2]))
    if name in ("mm", "bmm") and inputs[0].host.data_ptr() == inputs[1].host.data_ptr():
        inputs = inputs[:1]  # the second read comes from the cache
    if name == "sum" and outputs[0].dtype != inputs[0].dtype:  # CUDA casts first
        count.note(launches=1, bytes=2 * inputs[0].numel() * outputs[0].element_size())
    moved = outputs + (outputs if name in GATHERS else inputs)
    count.note(launches=1, bytes=sum(count.entries(t.shape, t.stride()) * t.element_size() for t in moved))


def create(op, *args, **kwargs):
    return run(op, args, kwargs)


# These have no OnCard among their arguments. Kernels for them cost less than a mode that sees every call.
KERNELS = torch.library.Library("aten", "IMPL")
for packet in (getattr(torch.ops.aten, name) for name in FACTORIES.split()):
    for op in (getattr(packet, overload) for overload in packet.overloads()):
        if any(argument.name == "device" for argument in op._schema.arguments):
            KERNELS.impl(op, partial(create, op), "PrivateUse1")
KERNELS.impl("_efficientzerotensor", partial(create, torch.ops.aten.zeros.default), "PrivateUse1")
