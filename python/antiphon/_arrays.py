"""Helpers that the compiled module calls to inspect arrays."""

import re
import sys
from typing import Any, TypeAlias

from ._cuda_streams import LEGACY_DEFAULT_STREAM, CudaArray

Array: TypeAlias = Any
"""A NumPy array, a torch tensor, or anything else with the buffer protocol or DLPack."""

_CUDA_DEVICES = (2, 13)


def export(array: Array) -> tuple[object, int]:
    """Gives a DLPack capsule, and the CUDA stream in which the array is ready."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        # A tensor's own __dlpack__ is several times slower, and refuses a parameter.
        if type(array).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise TypeError(f"a {type(array).__name__} has no memory of its own")
        if array.is_conj() or array.is_neg():
            raise ValueError("a tensor is a conjugated or negated view; resolve it first")
        if array.layout is torch.strided and array.numel() and not array.untyped_storage().nbytes():
            raise ValueError("a tensor's storage has been freed")
        stream = torch.cuda.current_stream(array.device).cuda_stream if array.is_cuda else 0
        return torch.utils.dlpack.to_dlpack(array.detach()), stream
    if isinstance(array, CudaArray):
        view, stream = array.wait_for_consumers()
        return view.__dlpack__(), stream
    is_on_gpu = array.__dlpack_device__()[0] in _CUDA_DEVICES
    order = {"stream": LEGACY_DEFAULT_STREAM} if is_on_gpu else {}
    try:
        return array.__dlpack__(max_version=(1, 0), copy=False, **order), 0
    except TypeError:
        return array.__dlpack__(**order), 0


def holds_pointers(array: Array, format: str) -> bool:
    """Whether a buffer whose elements have this format of PEP 3118 holds pointers or objects."""
    # Names are between colons. "Z" is a wide string, unless it begins a complex type.
    if re.search(r"[OPXz&]|Z(?![efdg])", re.sub(r":[^:]*:", " ", format)):
        return True
    # A format leaves out a union's members, inherited fields, and the fields that a view hides.
    while isinstance(array, memoryview):
        array = array.obj
    if getattr(getattr(array, "dtype", None), "hasobject", False):
        return True
    return "ctypes" in sys.modules and _ctypes_holds_pointers(type(array))


def _ctypes_holds_pointers(kind: Any) -> bool:
    ctypes = sys.modules["ctypes"]
    if issubclass(kind, ctypes.Array):
        return _ctypes_holds_pointers(kind._type_)
    if issubclass(kind, ctypes.Structure | ctypes.Union):
        fields = (field for base in kind.__mro__ for field in vars(base).get("_fields_", ()))
        return any(_ctypes_holds_pointers(field[1]) for field in fields)
    if issubclass(kind, ctypes._SimpleCData):
        return kind._type_ in "OPzZ"
    return issubclass(kind, ctypes._Pointer | ctypes._CFuncPtr)
