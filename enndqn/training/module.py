"""The agent as a LightningModule."""

import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, Self

import torch
from torch import nn

from enndqn.agent.agent import Agent
from enndqn.agent.settings import Settings
from enndqn.agent.state import forget_episodes
from enndqn.errors import UserError
from enndqn.policy import Policy
from enndqn.replay.batch import Batch
from enndqn.runtime.ranks import ALONE, Ranks
from enndqn.settings import configs
from enndqn.storage import checkpoints
from enndqn.training import internals
from enndqn.training.gradients import Clipping, TrainerHooks, configured_optimiser
from enndqn.training.options import check_module, check_trainer


class Stream:
    """Endless batches from an agent's replay, each sampled only when it is asked for."""

    def __init__(self, module: "ENNDQN") -> None:
        self.module = module

    def __iter__(self) -> Iterator[Batch]:
        while True:
            yield self.module.agent.sample()

    def __len__(self) -> int:
        # Given no length, Lightning would fetch a batch ahead: a stale one, and lost on resume.
        return 10**12

    # The replay's state is the agent's. Without these, Lightning warns that a resume is inexact.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class ENNDQN(internals.LeanModule):
    """The paper's agent, to train with a `Collector` callback. `agent` is its `enndqn.Agent`.

    Args:
        enn: The network: a name, an ENN class, or a `functools.partial` of one.
        torso: A module that turns observations into features for the network. By default images
            get convolutions, and other observations go in as they are.
        config: The shipped config that it starts from, such as bsuite/epinet.
        settings: Any `model` setting, `seed`, or an argument of the network such as `prior_scale`.
    """

    def __init__(
        self,
        enn: Any = None,
        torso: nn.Module | None = None,
        config: str = "recommended",
        **settings: Any,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        parts = {"enn": enn, "torso": torso}
        given = {name: each for name, each in parts.items() if each is not None} | settings
        self.settings = Settings.of_config(config, given)
        self._given = configs.as_given(config, files=False).get("model", {}) | given
        self.loss: float | None = None  # of the last update
        self._agent: Agent | None = None
        self._loaded: dict[str, Any] | None = None  # from `load_from_checkpoint`
        self._open: Callable[[Settings], dict[str, Any]] | None = None
        self._clipping = Clipping()

    @classmethod
    def recommended(cls, **settings: Any) -> Self:
        return cls(**settings)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | os.PathLike[str] | IO[bytes],
        map_location: str | torch.device | None = None,
        **settings: Any,
    ) -> Self:
        """The trained agent. A later `fit` goes on from its weights and replay, in new episodes."""
        if not isinstance(checkpoint_path, str | os.PathLike):
            raise UserError("load_from_checkpoint takes a path, not an open file.")
        settings.pop("weights_only", None)  # A checkpoint is only ever read as data.
        checkpoint = checkpoints.read(Path(checkpoint_path))
        agent = Agent.of_checkpoint(checkpoint, torch.device(map_location or "cpu"), settings)
        module = cls(**vars(agent.settings), config="paper")
        module._hold(agent)
        module._loaded = checkpoint
        return module

    @property
    def agent(self) -> Agent:
        if self._agent is None:
            raise UserError("This ENNDQN has not been trained. Fit it with a Collector first.")
        return self._agent

    def policy(self) -> Policy:
        """A copy of the network as it is now, which acts without a Trainer."""
        return self.agent.policy()

    def connect(self, open_environments: Callable[[Settings], dict[str, Any]]) -> None:
        """Build the agent. The Collector's function gives `Algorithm`'s other arguments."""
        if self._open is not None:
            raise UserError("An agent fits once. To go on, give a new one a ckpt_path.")
        self._open = open_environments
        self._build()

    def _build(self) -> None:
        assert self._open is not None
        trainer, context = self.trainer, self._open(self.settings)
        ranks = Ranks.of_this_run() if trainer.world_size > 1 else ALONE
        device = trainer.strategy.root_device
        self._hold(Agent.of(settings=self.settings, device=device, ranks=ranks, **context))
        learner = self.agent.learner
        learner.hooks = TrainerHooks.if_needed(self, self._clipping)
        if internals.overrides(self, "configure_optimizers", ENNDQN):
            learner.optimiser = configured_optimiser(self)
        if self._loaded is not None:
            self._start_from(self._loaded)

    def _hold(self, agent: Agent) -> None:
        self._agent = agent
        self.enn, self.scale = agent.enn, agent.scale  # as submodules, for Lightning to see

    def _apply(self, *arguments: Any, **keywords: Any) -> Self:
        """Moving the module, as a Trainer does when it ends, takes the rest of the agent along."""
        super()._apply(*arguments, **keywords)
        if self._agent is not None and not self._agent.learner.weights.is_whole():
            self._agent.learner.follow_network()
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self._agent is not None:  # whose copy has a network of its own
            self._hold(self._agent)

    def _start_from(self, checkpoint: dict[str, Any]) -> None:
        forget_episodes(checkpoint, self.agent)
        self.agent.load_state_dict(checkpoint)
        self._loaded = None

    def configure_callbacks(self) -> list[Any]:
        # The one hook that runs before Lightning refuses clipping under manual optimisation.
        self._clipping = Clipping.taken_from(self.trainer)
        return []

    def setup(self, stage: str) -> None:
        check_trainer(self.trainer, self.settings)
        check_module(self, stage)
        if self._open is None:
            raise UserError("ENNDQN needs an environment: add a Collector to the callbacks.")
        internals.make_lean(self.trainer)
        # The network stays in eval mode, where all its randomness is z.
        warnings.filterwarnings("ignore", r"Found \d+ module\(s\) in eval mode")

    def configure_optimizers(self) -> Any:
        """Override it for an optimiser of your own, on `self.parameters()`, with any schedule."""
        return self.agent.learner.optimiser.optimizer

    def train_dataloader(self) -> Stream:
        return Stream(self)

    def training_step(self, batch: Batch, batch_idx: int) -> None:
        self.loss = self.agent.learn(batch)
        self.count_optimizer_step()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        state = self.agent.state_dict()
        del state["state_dict"]  # Lightning's own covers a subclass's modules too
        if "optimizer_states" not in checkpoint:  # `weights_only`
            del state["optimizer_states"], state["enndqn"]["ranks"]
        checkpoint.update(state)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # As on the command line, the run's settings lie beneath those that are given.
        saved = checkpoints.settings_of(checkpoints.up_to_date(checkpoint, "The checkpoint"))
        if (settings := Settings.of(saved, self._given)).to_data() != self.settings.to_data():
            self.settings = settings
            self._build()
        self.agent.load_state_dict(checkpoint)
        # Or Lightning would load these again, with the step size that the run had before.
        checkpoint["optimizer_states"], checkpoint["lr_schedulers"] = [], []
        for own in checkpoint["enndqn"]["ranks"]:  # They keep the file mapped, whoever holds them.
            own["replay"]["observations"] = {}
