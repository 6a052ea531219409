"""A batch of inputs that are mostly zeros."""

from typing import NamedTuple, TypeAlias

from torch import Tensor


class Sparse(NamedTuple):
    """The non-zero entries of each row. Unused slots hold the value 0."""

    columns: Tensor  # [batch, slots]
    values: Tensor  # [batch, slots]


Inputs: TypeAlias = Tensor | Sparse


def densify(x: Inputs, width: int) -> Tensor:
    if isinstance(x, Tensor):
        return x
    return x.values.new_zeros(len(x.values), width).scatter_add(1, x.columns, x.values)
