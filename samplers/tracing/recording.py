"""The operations that lead from a function's argument to its result, if they are the same for every argument."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

_MOST_BYTES = 2**25  # Beyond this the arithmetic outweighs autograd's overhead.
_MOST_OPERATIONS = 4000
_ESCAPES = {"numpy", "tolist", "data_ptr", "untyped_storage", "__array__", "__dlpack__"}
_READ_ONLY_THE_SHAPE = {"ones_like", "zeros_like", "full_like", "empty_like", "new_ones", "new_zeros", "new_full"}


class Untraceable(Exception):
    """The function may do something else for another argument, or is too large to gain by a replay."""


class Operation(NamedTuple):
    """A call of one of torch's kernels. Its tensors are kept, and serve a replay as buffers."""

    function: Any
    arguments: tuple
    options: dict[str, Any]
    results: list[Tensor]

    @property
    def name(self) -> str:
        """Such as "add"."""
        return self.function.overloadpacket.__name__

    @property
    def in_place(self) -> bool:
        """Whether it writes to an argument."""
        return self.function._schema.is_mutable

    @property
    def reads(self) -> set[int]:
        """The memory that its results depend on."""
        inputs = [] if self.name in _READ_ONLY_THE_SHAPE else _tensors([*self.arguments, *self.options.values()])
        return set(map(memory_of, inputs))

    @property
    def writes(self) -> set[int]:
        """The memory that it fills."""
        return set(map(memory_of, self.results))


class Recording(NamedTuple):
    """Running the `operations` again turns whatever `argument` holds into `result`."""

    argument: Tensor
    operations: list[Operation]
    result: Tensor
    varying: set[int]  # The memory that a replay writes to. The rest holds constants.
    rewritten: set[int]  # That which is written to more than once.


def memory_of(tensor: Tensor) -> int:
    """The same number for all views of one tensor."""
    return tensor.untyped_storage().data_ptr()


def record(function: Callable[[Tensor], Tensor], example: Tensor) -> Recording:
    """Call the function once, and keep only the work that depends on the argument and reaches the result."""
    argument = example.clone(memory_format=torch.contiguous_format)
    with _Guard(), _Recorder() as recorder:
        result = function(argument)
    operations = recorder.operations
    made = set().union(*(operation.writes for operation in operations if not operation.in_place))
    rewritten = set().union(*(operation.writes for operation in operations if operation.in_place))
    if rewritten - made:
        raise Untraceable("it changes a tensor that outlives the call")
    varying = rewritten | {memory_of(argument)}
    checks: set[int] = set()  # Of `torch.distributions`' arguments, which raise an error or do nothing.
    for operation in operations:
        if reads := operation.reads & varying:
            varying |= operation.writes
            checks |= operation.writes if operation.name == "_is_all_true" else set()
            if _steers(operation, varying) and reads - checks:
                raise Untraceable("it branches on its values")
    needed, kept = {memory_of(result)}, []
    for operation in reversed(operations):
        if operation.writes & needed & varying:
            needed |= operation.reads
            kept.append(operation)
    return Recording(argument, kept[::-1], result.detach(), varying, rewritten)


def _steers(operation: Operation, varying: set[int]) -> bool:
    """Whether the values that it reads reach Python, as a number or as a shape."""
    if operation.name == "index":
        masks = [index for index in _tensors(operation.arguments[1]) if index.dtype == torch.bool]
        return any(memory_of(mask) in varying for mask in masks)
    return not operation.results or torch.Tag.dynamic_output_shape in operation.function.tags


def _tensors(values: Any) -> list[Tensor]:
    if isinstance(values, list | tuple):
        return [tensor for value in values for tensor in _tensors(value)]
    return [values] if isinstance(values, Tensor) else []


def _frozen(value: Any) -> Any:
    """With views of its tensors, whose shapes no later operation can change."""
    if isinstance(value, list | tuple):
        return type(value)(map(_frozen, value))
    if isinstance(value, Tensor) and not (value.is_cpu and value.layout == torch.strided):
        raise Untraceable("it uses a sparse tensor, or another device")
    return value.detach() if isinstance(value, Tensor) else value


class _Recorder(TorchDispatchMode):
    """Sees every kernel, those of the backward pass included."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: list[Operation] = []
        self.bytes = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping it would import it, which takes longer than a short run.

    def __torch_dispatch__(self, function: Any, types: Any, arguments: tuple = (), options: Any = None) -> Any:
        if torch.Tag.nondeterministic_seeded in function.tags:
            raise Untraceable("it draws random numbers")
        returned = function(*arguments, **(options or {}))
        if function.is_view or torch.Tag.inplace_view in function.tags:
            return returned
        options = {name: _frozen(value) for name, value in (options or {}).items()}
        operation = Operation(function, _frozen(arguments), options, _frozen(_tensors(returned)))
        if operation.in_place or not operation.writes & operation.reads:  # Some views do not say that they are.
            self.operations.append(operation)
            self.bytes += sum(result.nbytes for result in operation.results)
        if self.bytes > _MOST_BYTES or len(self.operations) > _MOST_OPERATIONS:
            raise Untraceable("it is too large")
        return returned


class _Guard(TorchFunctionMode):
    """Sees the ways out of torch that pass through no kernel."""

    def __torch_function__(self, function: Any, types: Any, arguments: tuple = (), options: Any = None) -> Any:
        if getattr(function, "__name__", "") in _ESCAPES:
            raise Untraceable("it computes outside torch")
        return function(*arguments, **(options or {}))
