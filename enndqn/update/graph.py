"""The tuned path for any network: the plain path's loss, its gradient and Adam as one graph."""

import logging
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.func import grad_and_value
from torch.utils._pytree import tree_flatten, tree_unflatten

from enndqn.batch import Batch, Labelled
from enndqn.objectives import Objective
from enndqn.sparse import Sparse
from enndqn.update.adam import AdamState, adam_step
from enndqn.update.compiler import Untraceable, compile_for_cpu
from enndqn.update.cuda import capture
from enndqn.update.plain import PlainPath
from enndqn.update.weights import Weights

log = logging.getLogger(__name__)

Graph: TypeAlias = Callable[[list[Tensor]], list[Tensor]]


class GraphPath(PlainPath):
    """`identity` is text that, with this package's source, determines the network's code."""

    name = "compiled graph"

    def __init__(
        self,
        weights: Weights,
        objective: Objective,
        optimizer: torch.optim.Adam,
        identity: str | None,
    ) -> None:
        super().__init__(weights, objective, optimizer)
        self._identity = identity
        self._graphs: dict[tuple[Any, ...], Graph] = {}
        self._traceable = True

    @cached_property
    def _adam(self) -> AdamState:
        return AdamState(self.optimizer)

    @cached_property
    def _state(self) -> list[Tensor]:
        weights, adam = self.weights, self._adam
        return [
            weights.online.detach(),
            adam.mean,
            adam.square,
            weights.target,
            *weights.frozen.values(),
        ]

    def gradient(self, batch: Batch | Labelled, z: Tensor, l2: float) -> float:
        results = self._run(batch, z, l2, with_adam=False)
        if results is None:
            return super().gradient(batch, z, l2)
        loss, self.weights.online.grad = results
        return loss.item()

    def step(self, batch: Batch | Labelled, z: Tensor, l2: float) -> float:
        results = self._run(batch, z, l2, with_adam=True)
        return super().step(batch, z, l2) if results is None else results[0].item()

    def _run(
        self, batch: Batch | Labelled, z: Tensor, l2: float, with_adam: bool
    ) -> list[Tensor] | None:
        data = [tensor for part in batch if part is not None for tensor in _tensors(part)]
        # The replay's layout can change in mid-run, when observations become less sparse.
        layout = (with_adam, bool(l2), *(tensor.shape for tensor in data))
        graph = self._graph(layout, lambda: self._compile(batch, z, data, bool(l2), with_adam))
        if graph is None:
            return None
        scalars = torch.tensor((l2, *(self._adam.advance() if with_adam else (0.0, 0.0))))
        return graph([*self._state, z, scalars.to(self.device), *data])

    def _graph(self, layout: tuple[Any, ...], build: Callable[[], Graph]) -> Graph | None:
        if self._traceable and layout not in self._graphs:
            try:
                self._graphs[layout] = build()
            except Untraceable as error:
                log.warning(
                    "The network cannot be traced (%s), so it runs as plain PyTorch.", error
                )
                self._traceable = False
        return self._graphs.get(layout)

    def _compile(
        self, like: Batch | Labelled, z: Tensor, data: list[Tensor], with_l2: bool, with_adam: bool
    ) -> Graph:
        example = [*self._state, z, torch.zeros(3, device=self.device), *data]
        leaves, structure = tree_flatten(like)
        names = list(self.weights.frozen)

        def update(*tensors: Tensor) -> list[Tensor]:
            online, mean, square, target, *rest = tensors
            frozen = dict(zip(names, rest, strict=False))
            z, (l2, step_size, epsilon), *data = rest[len(names) :]
            batch = tree_unflatten(
                [None if leaf is None else data.pop(0) for leaf in leaves], structure
            )
            gradient, loss = grad_and_value(self.loss)(
                online, target, frozen, batch, z, l2 if with_l2 else None
            )
            if not with_adam:
                return [loss, gradient]
            adam_step(online, mean, square, gradient, step_size, epsilon)
            return [loss]

        if self.device.type == "cuda":
            return capture(update, example, resident=len(self._state))
        settings = (self._identity, self.objective, structure, with_l2, with_adam)
        return compile_for_cpu(update, example, self._identity and repr(settings))

    def _act(self, x: Tensor, z: Tensor) -> Tensor:
        """On a CPU, a graph too: for one observation, eager PyTorch's time is all overhead."""
        if self.device.type != "cpu":
            return super()._act(x, z)
        weights = self.weights
        tensors = [x, z, weights.online.detach(), *weights.frozen.values()]

        def act(x: Tensor, z: Tensor, online: Tensor, *frozen: Tensor) -> list[Tensor]:
            network = weights.bind(online, dict(zip(weights.frozen, frozen, strict=True)))
            return [self._own_values(network, x, z)]

        identity = self._identity and repr((self._identity, self.objective, "act"))
        graph = self._graph((x.shape, z.shape), lambda: compile_for_cpu(act, tensors, identity))
        return super()._act(x, z) if graph is None else graph(tensors)[0]


def _tensors(part: Tensor | Sparse) -> tuple[Tensor, ...]:
    return part if isinstance(part, Sparse) else (part,)
