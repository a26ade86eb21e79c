"""Recorded operations as steps that fill the same buffers again. Small arrays cost NumPy a quarter of torch's time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from samplers.runtime.threads import MOST_SERIAL_PRODUCTS
from samplers.tracing.recording import Operation, Recording, memory_of

Step = Callable[[], object]

_DTYPES = torch.float32, torch.float64, torch.bool
_MOST_SPREAD = 4096  # Values. Up to here a constant is stored at full size, since broadcasting takes longer.
_SAME_NAME = "add", "exp", "expm1", "log", "log1p", "sqrt", "reciprocal", "sin", "cos", "tanh", "maximum", "minimum"
_ELEMENTWISE = {name: getattr(np, name) for name in (*_SAME_NAME, "logical_and", "logical_or", "abs", "sign")} | {
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "sgn": np.sign,
    "gt": np.greater,
    "ge": np.greater_equal,
    "lt": np.less,
    "le": np.less_equal,
}
_PRODUCTS: dict[str, Callable] = {"mm": torch.mm, "mv": torch.mv, "bmm": torch.bmm, "addmm": torch.addmm}


def steps_of(recording: Recording) -> list[Step]:
    """Each is NumPy's, if it has the same operation, and otherwise torch's own kernel."""
    return [step for op in recording.operations for step in _in_numpy(op, recording) or [_in_torch(op)]]


def _in_torch(operation: Operation) -> Step:
    function, arguments, options, results = operation
    if operation.in_place:
        return partial(function, *arguments, **options)
    if operation.name in _PRODUCTS:
        return partial(_PRODUCTS[operation.name], *arguments, **options, out=results[0])

    def step() -> None:
        fresh = function(*arguments, **options)
        parts = [fresh] if isinstance(fresh, Tensor) else [part for part in fresh if isinstance(part, Tensor)]
        for buffer, values in zip(results, parts, strict=True):
            buffer.copy_(values)

    return step


def _in_numpy(operation: Operation, recording: Recording) -> list[Step] | None:
    name, (_, arguments, options, (result, *_)) = operation.name, operation
    tensors = [result, *(argument for argument in arguments if isinstance(argument, Tensor))]
    if any(tensor.dtype not in _DTYPES or tensor.is_neg() or not tensor.numel() for tensor in tensors):
        return None
    out = result.numpy()

    def operand(value: Any, dtype: torch.dtype = result.dtype) -> NDArray:
        if isinstance(value, Tensor) and memory_of(value) in recording.varying:
            return value.numpy()
        constant = torch.as_tensor(value, dtype=dtype)
        return (constant.expand(out.shape).contiguous() if out.size <= _MOST_SPREAD else constant).numpy()

    if name in _ELEMENTWISE and not options and len(arguments) == _ELEMENTWISE[name].nin:
        dtype = torch.result_type(arguments[0], arguments[-1])
        return [partial(_ELEMENTWISE[name], *(operand(argument, dtype) for argument in arguments), out=out)]
    if name in ("mm", "mv", "bmm") and out.size * arguments[0].shape[-1] <= MOST_SERIAL_PRODUCTS:
        return [partial(np.matmul, arguments[0].numpy(), arguments[1].numpy(), out)]
    if name == "rsub" and not options and len(arguments) == 2:
        return [partial(np.subtract, operand(arguments[1]), operand(arguments[0]), out)]
    if name == "pow" and not isinstance(arguments[1], Tensor) and arguments[1] in (1, 2, 3, 4):
        base = operand(arguments[0])
        return [partial(np.copyto, out, base), *[partial(np.multiply, out, base, out)] * (int(arguments[1]) - 1)]
    if name in ("clone", "_to_copy"):
        return [partial(np.copyto, out, operand(arguments[0]), "unsafe")]
    if name == "where":
        condition, chosen, other = operand(arguments[0], torch.bool), operand(arguments[1]), operand(arguments[2])
        return [partial(np.copyto, out, other), partial(np.copyto, out, chosen, "same_kind", condition)]
    if name == "sum" and len(arguments) > 1 and arguments[1] and arguments[0].ndim:
        axes, keeps_axes = tuple(arguments[1]), out.ndim == arguments[0].ndim
        return [partial(np.add.reduce, arguments[0].numpy(), axes, out.dtype, out, keeps_axes)]
    if name in ("slice_backward", "select_backward") and memory_of(result) not in recording.rewritten:
        # The rest of the buffer keeps its zeros.
        part = (torch.ops.aten.slice if name == "slice_backward" else torch.select)(result, *arguments[2:])
        return [partial(np.copyto, part.numpy(), arguments[0].numpy())]
    return None
