"""ENN-DQN (Algorithm 1) as a LightningModule. It sees observations, never an environment."""

import copy as copying
import logging
import math
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from enndqn import checkpoints, configuration, ranks
from enndqn.actor import Actor
from enndqn.batch import Batch, Labelled, merge_repeats
from enndqn.envs.spaces import Observation, Spaces
from enndqn.errors import UserError
from enndqn.lean import LeanModule
from enndqn.networks import ENN, Epinet, blueprint
from enndqn.networks.priors import calibrate_priors, priors_of
from enndqn.objectives import CrossEntropy, objective_for
from enndqn.policy import Policy
from enndqn.replay.ring import Replay, Stream
from enndqn.scaling import ObservationScale, RewardScale
from enndqn.seeds import derive
from enndqn.settings import Settings
from enndqn.trainer_options import Clipping, check_trainer
from enndqn.update.cpu import CpuMode
from enndqn.update.learner import Learner

log = logging.getLogger(__name__)

DIVERGED = "Lower model.learning_rate, or scale or clip the rewards."


class ENNDQN(LeanModule):
    """Thompson sampling with an epistemic Q-network. Train it with a `Collector` callback.

    Args:
        enn: The network: an ENN class, or a `functools.partial` of one.
        torso: A module that turns observations into features for the network. By default images
            get convolutions, and other observations go in as they are.
    """

    enn: ENN

    def __init__(
        self, enn: blueprint.Factory = Epinet, torso: nn.Module | None = None, **settings: Any
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.settings = Settings(**settings)
        self.steps = 0  # transitions that each rank has collected
        self.loss: float | None = None
        # What rebuilds the network. A torso that no config describes has an empty blueprint.
        self.description: dict[str, Any] = {
            "enn": blueprint.describe(enn),
            "torso": None if torso is None else {},
            "loss": self.settings.loss,
        }
        if self.settings.freeze_torso:
            if torso is None:
                raise UserError("model.freeze_torso needs a model.torso to freeze.")
            torso.requires_grad_(False)
        self.reward_scale = RewardScale()
        self._parts = (enn, torso)  # in a tuple, so that the torso is a submodule only once
        self._clipping = Clipping()
        self._cpu_mode = CpuMode(self.settings.threads)
        self._saved: dict[str, Any] | None = None

    @classmethod
    def recommended(cls, **settings: Any) -> "ENNDQN":
        """The agent of the `recommended` config. Settings given here replace its own."""
        model = configuration.recommended()["model"]
        return cls(**model | {"enn": blueprint.resolve(model["enn"], ENN)} | settings)

    def connect(
        self, spaces: Spaces, first: Observation, copies: int, temperature: float | None
    ) -> None:
        """Build the network, the replay and the actor for an environment."""
        if "spaces" in self.description:
            raise UserError("An agent fits once. To go on, give a new one a ckpt_path.")
        settings, rank = self.settings, self.global_rank
        self.description["spaces"] = spaces.to_data()
        self.objective = objective_for(settings.loss, spaces, settings.double_q, settings.huber)
        self._inputs, outputs = self.objective.shape(spaces)
        pixels, device = spaces.size - spaces.vector_size, self.trainer.strategy.root_device
        replay_seed = derive(settings.seed, "replay", rank)
        self.replay = Replay(settings, self._inputs - pixels, pixels, copies, device, replay_seed)
        # Before the network is built, so that a replay too large for memory is refused at once.
        self.replay.observations.reserve(self._as_stored(first, 0))
        generator = torch.Generator().manual_seed(derive(settings.seed, "network"))
        self.enn = blueprint.build(*self._parts, spaces, (self._inputs, outputs), generator)
        self.enn.eval()  # A user's dropout or batch norm would add randomness that is not z.
        warnings.filterwarnings("ignore", r"Found \d+ module\(s\) in eval mode")
        self._temperature = (isinstance(self.objective, CrossEntropy) and temperature) or 1.0
        for prior in priors_of(self.enn):
            prior.temper(self._temperature)
        self.scale = ObservationScale(self._inputs - pixels)
        actor_seed = derive(settings.seed, "actor", rank)
        self.actor = Actor(self.enn, spaces.actions, copies, actor_seed, settings.acting_indices)

    def act(self, observations: Sequence[Observation]) -> list[int]:
        epsilon = self.settings.chance_of_random_action(self.steps)
        if self.scale.active:
            observations = [self.scale.of_observation(each) for each in observations]
        try:
            return self.actor.act(observations, self.learner.path.values, epsilon)
        except UserError as error:
            raise UserError(f"At update {self.global_step}: {error} {DIVERGED}") from error

    def _as_stored(self, observation: Observation, action: int) -> Observation:
        """What the replay keeps. Of a bandit's arms, that is only the one pulled."""
        if isinstance(self.objective, CrossEntropy):
            arm = observation.vector.reshape(self.objective.arms, -1)[action]
            return Observation(arm, observation.pixels, None)
        return observation

    def remember(
        self,
        copy: int,
        observation: Observation,
        action: int,
        reward: float,
        reached: Observation | None,
    ) -> None:
        """Line 10. `reached` is None after termination."""
        if isinstance(self.objective, CrossEntropy):
            if reward not in (0, 1):
                raise UserError(f"model.loss cross_entropy needs rewards of 0 or 1, not {reward}.")
            reached = None
        if self.settings.normalise_rewards:
            self.reward_scale.observe(self.replay.clipped(reward))
        self.replay.add(copy, self._as_stored(observation, action), action, reward, reached)

    def end_episode(self, copy: int) -> None:
        self.replay.end_episode(copy)
        self.actor.begin_episode(copy)

    def count_steps(self, steps: int) -> None:
        """The scale and the prior are calibrated as the random steps end (section 6.2)."""
        settings, before = self.settings, self.steps
        self.steps += steps
        if not before < settings.random_steps <= self.steps:
            return
        # A user's torso may have been trained on observations as they are.
        if settings.normalise_observations and self.description["torso"] is None:
            self.scale.fit(self.replay.newest_inputs(1000))
        if settings.calibrate_prior:
            calibrate_priors(self.enn, *self._probe(observations=1000, indices=1000), ranks.average)

    @torch.no_grad()
    def q_std(self) -> float:
        """The network's spread over indices, averaged over recent observations and actions."""
        return self.enn(*self._probe(observations=32, indices=16)).std(0).mean().item()

    def _probe(self, observations: int, indices: int) -> tuple[Any, Tensor]:
        """Recent inputs, and indices from a generator of their own."""
        generator = torch.Generator().manual_seed(derive(self.settings.seed, "probe"))
        x = self.learner.weights.readable(self.scale(self.replay.newest_inputs(observations)))
        return x, self.enn.sample_index(indices, generator).to(self.device)

    def policy(self) -> Policy:
        """A copy of the network as it is now, which acts without a Trainer."""
        enn, scale = copying.deepcopy((self.enn, self.scale))
        enn.load_state_dict(self.learner.policy_weights(), strict=False)
        return Policy(enn.cpu(), scale.cpu(), self.reward_scale.unit, self.description)

    def training_step(self, batch: Batch, batch_idx: int) -> None:
        settings, world = self.settings, self.trainer.world_size
        l2 = settings.l2 * self._temperature / (self.steps * world if settings.anneal_l2 else 1)
        loss = self.learner.update(self._merged(self._scaled(batch, world)), l2)
        if world > 1:  # so that all ranks fail together
            loss = ranks.average(torch.tensor(loss, device=self.device)).item()
        if not math.isfinite(loss):
            raise UserError(f"The loss is {loss} at update {self.learner.updates}. {DIVERGED}")
        self.loss = loss
        # Lightning counts calls of its own optimiser wrapper, which a fused step never makes.
        self._optimizer_steps.increment_ready()
        self._optimizer_steps.increment_completed()

    def _scaled(self, batch: Batch, world: int) -> Batch:
        if self.scale.active:
            scaled = self.scale.of_batch
            batch = batch._replace(x=scaled(batch.x), next_x=scaled(batch.next_x))
        if world > 1 and self.settings.normalise_rewards:
            self.reward_scale.pool(self.device)
        unit = self.reward_scale.unit
        return batch if unit == 1 else batch._replace(reward=batch.reward / unit)

    def _merged(self, batch: Batch) -> Batch | Labelled:
        """With few indices, or on a GPU, finding the repeats would cost what it saves."""
        costly = isinstance(self.objective, CrossEntropy) and self.settings.num_indices >= 10
        if costly and isinstance(batch.x, Tensor) and batch.x.is_cpu:
            return merge_repeats(batch.x, batch.reward)
        return batch

    def train_dataloader(self) -> Stream:
        return Stream(self.replay)

    def configure_callbacks(self) -> list[Any]:
        # The one hook that runs before Lightning refuses clipping under manual optimisation.
        self._clipping = Clipping.taken_from(self.trainer)
        return []

    def setup(self, stage: str) -> None:
        check_trainer(self.trainer, self.settings)
        if "spaces" not in self.description:
            raise UserError("ENNDQN needs an environment: add a Collector to the callbacks.")
        self._cpu_mode.enter()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        settings, adjusted = self.settings, self.trainer.world_size > 1 or self._clipping.limit
        self.learner = Learner(
            self.enn,
            self._inputs,
            self.objective,
            settings,
            derive(settings.seed, "update", self.global_rank),
            blueprint.identity(self.description),
            self._adjust_gradient if adjusted else None,
        )
        if self._saved is not None:
            self._restore(self._saved)
            self._saved = None
        self._optimizer_steps = (
            self.trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress
        )
        return self.learner.optimizer

    def _adjust_gradient(self, weights: Tensor) -> None:
        assert weights.grad is not None
        ranks.average(weights.grad)
        self._clipping.apply(weights)

    def on_train_start(self) -> None:
        # The optimiser's saved state has just brought back the saved settings.
        (group,) = self.learner.optimizer.param_groups
        group.update(lr=self.settings.learning_rate, eps=self.settings.adam_epsilon)

    def teardown(self, stage: str) -> None:
        self._cpu_mode.leave()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if not self.learner.weights.online.isfinite().all():
            raise UserError(f"The weights are not finite at update {self.global_step}. {DIVERGED}")
        own = {
            "replay": checkpoints.pack(self.replay.state_dict()),
            "actor": self.actor.state_dict(),
            "generator": self.learner.generator.get_state(),
            "reward_scale": dict(vars(self.reward_scale)),
        }
        checkpoint["format_version"] = checkpoints.FORMAT
        checkpoint["enndqn"] = {
            "description": self.description,
            "steps": self.steps,
            "device": self.device.type,
            "learner": self.learner.state_dict(),
            "policy": {"weights": self.learner.policy_weights(), "unit": self.reward_scale.unit},
            "ranks": ranks.gather_to_first(own),
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoints.check_format(checkpoint, "The checkpoint")
        self._saved = saved = checkpoint["enndqn"]
        if "ranks" not in saved:
            raise UserError("This checkpoint holds only a policy. Resume from last.ckpt.")
        enn = blueprint.up_to_date(saved["description"]["enn"])
        for key, value in (saved["description"] | {"enn": enn}).items():
            if value != self.description.get(key):
                raise UserError(f"The checkpoint's {key} differs from this run's: it has {value}.")

    def _restore(self, saved: dict[str, Any]) -> None:
        self.steps = saved["steps"]
        self.learner.load_state_dict(saved["learner"])
        rank, before, now = self.global_rank, len(saved["ranks"]), self.trainer.world_size
        own = saved["ranks"][rank % before]
        replay = checkpoints.unpack(own["replay"])
        vars(self.reward_scale).update(own["reward_scale"])
        if rank < before:
            self.actor.load_state_dict(own["actor"])
            self.learner.generator.set_state(own["generator"])
        else:  # A new rank borrows a replay's contents, and keeps its own random streams.
            replay |= {"waiting": {}, "rng": self.replay.rng.bit_generator.state}
        self.replay.load_state_dict(replay)
        if rank == 0 and before != now:
            log.warning(
                "Saved with %d rank(s), resuming with %d. Kept: weights, optimiser, counters, and "
                "the replay and episode of the first %d. %s",
                *(before, now, min(before, now)),
                "New ranks copy a replay and start new episodes."
                if now > before
                else "The rest are dropped.",
            )
        if rank == 0 and saved["device"] != self.device.type:
            log.warning(
                "Saved on %s, resuming on %s. Everything is kept, but rounding will differ.",
                *(saved["device"], self.device.type),
            )
