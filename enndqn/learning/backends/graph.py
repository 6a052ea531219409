"""The backend for any network: the update, traced and compiled as one graph."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from enndqn.learning import update
from enndqn.learning.backends.compiler import Untraceable, compile_for_cpu
from enndqn.learning.backends.cuda import capture
from enndqn.learning.backends.plain import Backward, Plain
from enndqn.learning.update import State, Step
from enndqn.learning.weights import Weights
from enndqn.losses import Loss
from enndqn.replay.batch import Batch
from enndqn.runtime.transfer import upload

log = logging.getLogger(__name__)


class Graph(Plain):
    """`identity` is text that, with this package's source, determines the network's code."""

    name = "compiled graph"

    def __init__(self, weights: Weights, loss: Loss, identity: str | None) -> None:
        super().__init__(weights, loss)
        self._identity = identity and repr((identity, weights.enn, loss.identity()))
        self._graphs: dict[Any, Callable[[list[Tensor]], list[Tensor]]] = {}
        self._moments: Any = None

    def update(self, batch: Batch, z: Tensor, moments: tuple[Tensor, Tensor], step: Step) -> float:
        if moments is not self._moments and self.device.type == "cuda":
            self._moments, self._graphs = moments, {}  # A capture holds the tensors that it saw.
        results = self._learn(batch, z, moments, step)
        return results[0].item() if results else super().update(batch, z, moments, step)

    def gradient(
        self, batch: Batch, z: Tensor, l2: float, backward: Backward = Tensor.backward
    ) -> float:
        if not (results := self._learn(batch, z, (), Step(l2, 0.0, 0.0))):
            return super().gradient(batch, z, l2)
        self.weights.gradient.copy_(results[1])
        return results[0].item()

    def _learn(self, batch: Batch, z: Tensor, moments: tuple[Tensor, ...], step: Step) -> Any:
        """With no moments, it gives the gradient in place of taking a step."""
        state, has_l2 = [self.weights.online.detach(), self.weights.target, *moments], bool(step.l2)

        def learn(network: Any, state: Any, z: Tensor, numbers: Tensor, *data: Tensor) -> Any:
            given, step = batch.holding(iter(data).__next__), Step(*numbers)
            step = step if has_l2 else step._replace(l2=0)
            if len(state) == 2:
                return update.gradient(network, self.loss, state[0], state[1], given, z, step.l2)[
                    ::-1
                ]
            new, _, loss = update.update(network, self.loss, State(*state), given, z, step)
            for place in (0, 2, 3):
                state[place].copy_(new[place])
            return [loss]

        layout = has_l2, batch.heads, tuple(type(each).__name__ for each in batch)
        return self._run(learn, layout, state, [z, torch.tensor(step), *batch.tensors()])

    def _act(self, *data: Tensor) -> Tensor:
        """A graph too: for one observation, eager PyTorch's time is all overhead."""

        def act(network: Any, state: Any, *data: Tensor) -> list[Tensor]:
            return [self._paired_values(network(*state), *data)]

        results = self._run(act, "act", [self.weights.online.detach()], [*data])
        return results[0] if results else super()._act(*data)

    def _run(self, function: Any, layout: Any, state: list[Tensor], data: list[Tensor]) -> Any:
        """function(network, state, *data), or None if that cannot be traced."""
        frozen, on_cpu = self.weights.frozen, self.device.type == "cpu"
        resident = [*state, *frozen.values()]
        tensors = resident + (upload(data, self.device) if on_cpu else data)
        # The replay's layout can change in mid-run, when observations become less sparse.
        key = layout, len(state), *(each.shape for each in data)

        def flat(*tensors: Tensor) -> list[Tensor]:
            given = dict(zip(frozen, tensors[len(state) :], strict=False))
            network = partial(self.weights.bind, frozen=given)
            return list(function(network, tensors[: len(state)], *tensors[len(resident) :]))

        if key not in self._graphs and self.name != Plain.name:
            try:
                self._graphs[key] = (
                    compile_for_cpu(flat, tensors, self._identity and repr((self._identity, key)))
                    if on_cpu
                    else capture(flat, tensors, len(resident))
                )
            except Untraceable as error:
                log.warning(
                    "The network cannot be traced (%s), so it runs as plain PyTorch.", error
                )
                self.name = Plain.name
        return self._graphs[key](tensors) if key in self._graphs else None
