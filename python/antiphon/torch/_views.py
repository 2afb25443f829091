"""Lets conjugate and negative views reach the backend.

Torch's dispatcher replaces such a view by a temporary copy before it calls one of c10d's operators.
A result would then be written to that copy, and lost.
"""

import functools
from typing import Any

import torch
import torch.distributed as dist
from torch.utils import _pytree

from ._groups import antiphon_backend

_library = torch.library.Library("c10d", "IMPL")


def install() -> None:
    for name in torch._C._dispatch_get_all_op_names():
        namespace, _, short_name = name.partition("::")
        if namespace != "c10d" or "." in short_name:
            continue
        operator = getattr(torch.ops.c10d, short_name).default
        names = [each.name for each in operator._schema.arguments]
        if "process_group" not in names:
            continue
        for key in torch.DispatchKey.Conjugate, torch.DispatchKey.Negative:
            if not operator.has_kernel_for_dispatch_key(key):
                kernel = functools.partial(_call, operator, key, names.index("process_group"))
                _library.impl(operator, kernel, key.name, with_keyset=True)


def _call(operator: Any, key: Any, group_index: int, keys: Any, *arguments: Any) -> Any:
    """Passes the views on to Antiphon, and copies to any other backend, as torch would."""
    group = dist.ProcessGroup.unbox(arguments[group_index])
    tensor = next(each for each in _pytree.tree_leaves(arguments) if torch.is_tensor(each))
    if antiphon_backend(group, tensor.device) is None:
        is_conjugate = key == torch.DispatchKey.Conjugate
        resolve = torch.resolve_conj if is_conjugate else torch.resolve_neg
        arguments = _pytree.tree_map_only(torch.Tensor, resolve, arguments)
    return operator.redispatch(keys.remove(key), *arguments)
