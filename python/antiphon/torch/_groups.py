"""Registers the backend, and finds it in torch's process groups."""

from typing import Any

import torch.distributed as dist

import antiphon

from ._membership import make_membership
from ._native import backend


def register_backend() -> None:
    """Also the entry point by which torch 2.14 or later finds the backend without an import."""
    dist.Backend.register_backend(
        "antiphon", _create_backend, extended_api=True, devices=["cpu", "cuda"]
    )


def _create_backend(options: Any, _backend_options: object) -> Any:
    return backend.Backend(make_membership(options), options.timeout)


def unwrapped_backend(group: Any, device: Any) -> Any:
    """The backend of `group`, without the wrapper that TORCH_DISTRIBUTED_DEBUG=DETAIL adds."""
    found = group._get_backend(device)
    return getattr(found, "wrapped_pg", found)


def antiphon_backend(group: Any, device: Any) -> Any:
    """The backend of `group` for `device` if that is Antiphon's, and otherwise None."""
    found = unwrapped_backend(group, device)
    return found if isinstance(found, backend.Backend) else None


def antiphon_backends(group: Any) -> list[Any]:
    """Antiphon's backend, once for each type of device for which `group` uses it."""
    found = (antiphon_backend(group, device) for device in group._device_types)
    return [each for each in found if each is not None]


def get_runtime(group: Any = None) -> antiphon.Runtime:
    """The runtime of `group`, or else of the default group. Subgroups share their parent's.

    Use it for `flight_record` and `counters`. Raises ValueError if `group` has another backend.
    """
    own = antiphon_backends(dist.distributed_c10d._get_default_group() if group is None else group)
    if not own:
        raise ValueError("the process group does not use the backend antiphon")
    runtime: antiphon.Runtime = own[0].membership.runtime
    return runtime
