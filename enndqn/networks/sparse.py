"""A batch of inputs that are mostly zeros."""

from typing import NamedTuple, TypeAlias

from torch import Tensor
from torch.nn.functional import pad


class Sparse(NamedTuple):
    """The non-zero entries of each row. Slots of one column add up, and unused ones hold 0."""

    columns: Tensor  # [batch, slots]
    values: Tensor  # [batch, slots]


Inputs: TypeAlias = Tensor | Sparse


def take_rows(x: Inputs, rows: slice) -> Inputs:
    return x[rows] if isinstance(x, Tensor) else Sparse(x.columns[rows], x.values[rows])


def without_first(x: Inputs, count: int) -> Inputs:
    """x, with zeros in its first columns."""
    if not count:
        return x
    if isinstance(x, Tensor):
        return pad(x[:, count:], (count, 0))
    return Sparse(x.columns, x.values * (x.columns >= count))


def only_one_hot(x: Inputs) -> Inputs:
    """x, with zeros in place of each row that is not one-hot."""
    values = x if isinstance(x, Tensor) else x.values
    one_hot = ((values != 0).sum(-1) == 1) & (values.sum(-1) == 1)  # [batch]
    values = values * one_hot[..., None]
    return values if isinstance(x, Tensor) else Sparse(x.columns, values)


def densify(x: Inputs, width: int) -> Tensor:
    if isinstance(x, Tensor):
        return x
    return x.values.new_zeros(len(x.values), width).scatter_add(1, x.columns, x.values)
