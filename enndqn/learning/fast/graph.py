"""The fast path for any network: the plain path's loss, its gradient and Adam as one graph."""

import logging
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.func import grad_and_value
from torch.optim import Optimizer
from torch.utils._pytree import tree_flatten, tree_unflatten

from enndqn.learning.fast.adam import AdamState, adam_step
from enndqn.learning.fast.compiler import Untraceable, compile_for_cpu
from enndqn.learning.fast.cuda import capture
from enndqn.learning.plain import Backward, PlainPath
from enndqn.learning.weights import Weights
from enndqn.losses import Loss, l2_penalty
from enndqn.replay.batch import Batch, Labelled

log = logging.getLogger(__name__)

Graph: TypeAlias = Callable[[list[Tensor]], list[Tensor]]


class GraphPath(PlainPath):
    """`identity` is text that, with this package's source, determines the network's code."""

    def __init__(self, weights: Weights, loss: Loss, identity: str | None) -> None:
        super().__init__(weights, loss)
        self._identity = identity and repr((identity, weights.enn, loss.identity()))
        self._graphs: dict[tuple[Any, ...], Graph] = {}
        self._traceable = True
        self._adam: AdamState | None = None

    @property
    def name(self) -> str:
        return "compiled graph" if self._traceable else super().name

    def gradient(
        self, batch: Batch | Labelled, z: Tensor, l2: float, backward: Backward = Tensor.backward
    ) -> float:
        results = self._run(batch, z, l2, None)
        if results is None:
            return super().gradient(batch, z, l2)
        self.weights.gradient.copy_(results[1])
        return results[0].item()

    def step(self, batch: Batch | Labelled, z: Tensor, l2: float, adam: Optimizer) -> float:
        if self._adam is None or not self._adam.views(adam):
            self._adam = AdamState(adam)
            if self.device.type == "cuda":  # A capture holds on to the tensors that it saw.
                self._graphs.clear()
        results = self._run(batch, z, l2, self._adam)
        return super().step(batch, z, l2, adam) if results is None else results[0].item()

    def _run(
        self, batch: Batch | Labelled, z: Tensor, l2: float, adam: AdamState | None
    ) -> list[Tensor] | None:
        weights = self.weights
        state = [weights.online.detach(), weights.target, *weights.frozen.values()]
        state += [adam.mean, adam.square] if adam else []
        data = list(_tensors(batch))
        # The replay's layout can change in mid-run, when observations become less sparse.
        parts = bool(adam), bool(l2)
        layout = (*parts, *(tensor.shape for tensor in data))
        graph = self._graph(layout, lambda: self._compile(batch, state, z, data, *parts))
        if graph is None:
            return None
        scalars = torch.tensor((l2, *(adam.advance() if adam else (0.0, 0.0))))
        return graph([*state, z, scalars.to(self.device), *data])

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
        self,
        like: Batch | Labelled,
        state: list[Tensor],
        z: Tensor,
        data: list[Tensor],
        with_adam: bool,
        with_l2: bool,
    ) -> Graph:
        example = [*state, z, torch.zeros(3, device=self.device), *data]
        leaves, structure = tree_flatten(like)
        names, bind = list(self.weights.frozen), self.weights.bind

        def update(*tensors: Tensor) -> list[Tensor]:
            online, target, *rest = tensors[: len(state)]
            frozen = dict(zip(names, rest, strict=False))
            z, (l2, step_size, epsilon), *data = tensors[len(state) :]
            batch = tree_unflatten(
                [None if leaf is None else data.pop(0) for leaf in leaves], structure
            )

            def penalised(online: Tensor) -> Tensor:
                loss = self.loss.loss(bind(online, frozen), bind(target, frozen), batch, z)
                return loss + l2_penalty(online, l2) if with_l2 else loss

            gradient, loss = grad_and_value(penalised)(online)
            if not with_adam:
                return [loss, gradient]
            adam_step(online, rest[-2], rest[-1], gradient, step_size, epsilon)
            return [loss]

        if self.device.type == "cuda":
            return capture(update, example, resident=len(state))
        settings = (self._identity, structure, with_l2, with_adam)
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

        identity = self._identity and repr((self._identity, "act"))
        graph = self._graph((x.shape, z.shape), lambda: compile_for_cpu(act, tensors, identity))
        return super()._act(x, z) if graph is None else graph(tensors)[0]


def _tensors(parts: tuple[Any, ...]) -> Iterator[Tensor]:
    """In the order of `tree_flatten`, which is far slower."""
    for part in parts:
        if isinstance(part, tuple):
            yield from _tensors(part)
        elif part is not None:
            yield part
