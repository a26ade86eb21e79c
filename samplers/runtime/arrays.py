"""The caller's arrays and tensors, on the way in and on the way out."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def as_array(values: Any) -> NDArray:
    """A plain native array, which may be the caller's own memory."""
    if isinstance(values, Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    if np.ma.is_masked(values):
        raise ValueError(f"{np.ma.count_masked(values)} values are masked: drop or fill them first")
    values = np.asarray(values)
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def as_tensor(values: Any) -> Tensor:
    """A tensor outside any graph. Arrays are copied, so byte order, strides and write flags do not matter."""
    return values.detach() if isinstance(values, Tensor) else torch.from_numpy(np.array(as_array(values), order="C"))


def as_floats(values: Any, name: str = "values") -> Any:
    """Real floats: a tensor, still in its graph, or a native array. Single precision is kept; integers get double."""
    if isinstance(values, Tensor):
        if values.is_complex():
            raise TypeError(f"{name} must be real numbers: pass the real and imaginary parts separately")
        return values if values.is_floating_point() else values.double()
    array = as_array(values)
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{name} must be real numbers of one shape, not of dtype {array.dtype}")
    single = array.dtype.kind == "f" and array.itemsize <= 4
    return array.astype(np.float32 if single else np.float64, copy=False)


def as_finite(values: Any, name: str, *axes: str) -> NDArray:
    """A contiguous float64 array with no NaN or infinity, and with these axes if any are named."""
    array = as_floats(as_array(values), name)
    if (axes and array.ndim != len(axes)) or not array.size:
        raise ValueError(f"{name} must hold values in shape ({', '.join(axes) or '...'}), not {array.shape}")
    if not (finite := np.isfinite(array)).all():
        first = tuple(np.argwhere(~finite)[0].tolist())
        raise ValueError(f"{(~finite).sum()} values of {name} are NaN or infinite, the first at {first}")
    return np.require(array, np.float64, ["C", "W"])


def require_double(device: torch.device, work: str) -> None:
    """Refuse a device that has no float64."""
    if device.type == "mps":
        raise ValueError(f"{work} needs float64, which Apple's MPS device lacks: use the CPU")


def like(result: Any, given: Any) -> Any:
    """`result` as a tensor on the device of `given`, if that is a tensor, and otherwise as an array."""
    return torch.as_tensor(result, device=given.device) if isinstance(given, Tensor) else as_array(result)


def as_floating(values: Any) -> Tensor:
    """`as_tensor`, with integers as float64."""
    return as_floats(as_tensor(values))
