"""ENN-DQN: Algorithm 1 of the paper. The comments give its line numbers."""

import copy as copying
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Generator, Tensor
from torch.utils._pytree import tree_map

from enndqn.agent import health
from enndqn.agent.actor import Actor
from enndqn.agent.continuity import Continuity
from enndqn.agent.health import Health
from enndqn.agent.scales import Scales
from enndqn.agent.settings import Settings
from enndqn.agent.trace import Trace
from enndqn.envs.actions import Choice
from enndqn.envs.spaces import Observation, Spaces
from enndqn.errors import Diverged, UserError
from enndqn.heads import Heads
from enndqn.learning import noise
from enndqn.learning.learner import Learner
from enndqn.logs.steps import Logged
from enndqn.losses import Loss
from enndqn.networks.priors import calibrate_priors, priors_of
from enndqn.policy import Policy
from enndqn.replay.batch import Batch
from enndqn.replay.ring import Replay
from enndqn.runtime.limits import require_memory
from enndqn.runtime.ranks import ALONE, Ranks
from enndqn.runtime.seeds import derive

UNPULLED_UPDATES = 1000  # which show the TD error that a pull towards logs is measured in


class Algorithm:
    """The agent, for encoded observations from several copies of an environment.

    Args:
        temperature: The environment's, if it has one. A loss may scale the prior and λ by it.
        first: An observation, so that a replay too large for memory is refused at once.
        environment: Says how to make the environment as it is now, where that is known.
    """

    def __init__(
        self,
        spaces: Spaces,
        settings: Settings,
        device: torch.device,
        copies: int = 1,
        ranks: Ranks = ALONE,
        temperature: float | None = None,
        first: Observation | None = None,
        environment: Callable[[], dict[str, Any]] = dict,
    ) -> None:
        self.spaces, self.settings = spaces, settings
        self.ranks, self.environment = ranks, environment
        self.steps = 0  # transitions that each rank has collected
        self.squared_error = 0.0  # the mean loss of the latest updates with no such pull
        self.longest_episode = 0  # in steps
        self.learner = learner = Learner(spaces, settings, device, ranks, temperature)  # 1
        self.enn, self.loss, self.memory = learner.enn, learner.loss, learner.memory
        if self.memory and type(self.loss).stored is not Loss.stored:
            raise UserError("model.memory needs a model.loss that stores whole observations.")
        self.traces = [Trace(self.memory) for _ in range(copies)]
        self.description: dict[str, Any] = {
            **{part: settings.to_data()[part] for part in ("enn", "torso")},
            "loss": self.loss.meaning(),
            "spaces": spaces.to_data(),
        } | ({"memory": True} if settings.memory else {})
        seed = partial(derive, settings.seed)
        width = learner.weights.inputs - spaces.size + spaces.vector_size
        heads = Heads(spaces.choices.heads)
        self.replay = Replay(  # 2
            settings,
            width,
            spaces.images,
            heads,
            copies,
            seed("replay", ranks.rank),
            settings.cut_gap > 0,
        )
        if first is not None:
            stored, _ = self.loss.stored(self.traces[0].recall(first), 0, 0.0, None)
            self.replay.observations.reserve(stored)
        self.scales = Scales(settings, spaces, self.replay, self.loss, ranks)
        self.scale = self.scales.inputs.to(device)
        self.health = Health(copies)
        self._require_room_for_an_update(learner.weights.inputs)
        lasting = self.memory.lasting if self.memory else 0
        self.actor = Actor(
            self.enn, settings, heads, copies, seed("actor", ranks.rank), lasting
        )  # 4

    @property
    def device(self) -> torch.device:
        return self.learner.weights.online.device

    def _require_room_for_an_update(self, inputs: int) -> None:
        settings = self.settings
        widest = max(each.shape[-1] for each in self.enn.parameters() if each.ndim)
        rows = settings.batch_size * (self.replay.steps + 2)
        read = 0 if self.replay.observations.sparse else inputs
        if self.device.type == "cpu":
            written = settings.num_indices * max(min(widest, 256), self.spaces.actions)
            size = 4 * rows * (written + read)
            require_memory(size, "An update", "Lower model.batch_size or model.num_indices.")

    def choose(self, observations: Sequence[Observation]) -> list[Choice]:
        """Line 8, for each copy."""
        pairs = zip(self.traces, observations, strict=False)
        read = [self.scale.of_observation(trace.recall(each)) for trace, each in pairs]
        return self.actor.act(read, self.learner.backend.values, self.steps)

    def remember(
        self,
        copy: int,
        observation: Observation,
        action: Choice,
        reward: float,
        reached: Observation | None,
    ) -> None:
        """Line 10. `reached` is None after termination."""
        observation, reached = self.traces[copy].step(observation, action, reward, reached)
        observation, reached = self.loss.stored(observation, action, reward, reached)
        self.scales.observe(reward, reached is None, self.traces[copy].length)
        self.replay.add(copy, observation, action, reward, reached)

    def remember_logs(self, logs: Sequence[Logged]) -> None:
        """They count as steps, so enough of them take the place of the warm-up."""
        if self.settings.caution and type(self.loss).stored is not Loss.stored:
            raise UserError("model.caution needs a model.loss that stores whole observations.")
        observations: list[Observation] = []
        steps, lengths, goes_on, trace = [], [], False, Trace(self.memory)
        continuity, expected = Continuity(), None
        for each in logs:
            if self.memory:
                continuity.check(expected, each.observation)
                expected = None if each.ends else each.reached
            if not goes_on:
                self._end_trace(trace)
            seen, reached = trace.step(*each[:4])
            seen, reached = self.loss.stored(seen, each.action, each.reward, reached)
            if goes_on and seen.is_like(observations[-1]):  # Each observation is stored once.
                observations[-1] = observations[-1] if seen.legal is None else seen
            else:
                observations.append(seen)
            row = len(observations) - 1
            observations += [] if reached is None else [reached]
            steps.append((row, each.action, each.reward, len(observations) - 1))
            lengths.append(trace.length)
            goes_on = reached is not None and not each.ends
        self.replay.add_logged(observations, steps)
        for each, length in zip(logs, lengths, strict=True):
            self.scales.observe(each.reward, each.reached is None, length)
        self.count_steps(len(logs))
        self.health.begin_episode(slice(None), self.steps)

    def end_episode(self, copy: int) -> None:
        self.replay.end_episode(copy)
        self._end_trace(self.traces[copy])
        self.actor.begin_episode(copy)  # 4
        self.health.begin_episode(copy, self.steps)

    def _end_trace(self, trace: Trace) -> None:
        self.longest_episode = max(self.longest_episode, trace.length)
        trace.forget()

    def count_steps(self, steps: int) -> None:
        """Line 12. The prior is calibrated as the random steps end (section 6.2)."""
        settings, before = self.settings, self.steps
        self.steps += steps
        self.scales.follow(before, self.steps)
        if not before < settings.random_steps <= self.steps:
            return
        if settings.calibrate_prior:
            x, z = self._probe(observations=1000, indices=1000)
            calibrate_priors(self.enn, x, z, self.ranks.average)
        if settings.outweigh_costs:
            rewards = self.scales.rewards
            rewards.weigh_costs(self.replay.held(), self.scales.units.unit, self.ranks)
            for prior in priors_of(self.enn):
                prior.gain.mul_(rewards.prior_gain)

    @property
    def ready(self) -> bool:
        """Whether there is enough data for an update."""
        return self.steps >= self.settings.warm_up_steps and not self.replay.is_empty

    def sample(self) -> Batch:
        """A batch from the replay, in the network's units and in main memory."""
        batch = self.scales.batch(rows := self.replay.draw())
        caution = self.settings.caution * self.replay.reliance_on_logs
        if caution and self.learner.updates >= UNPULLED_UPDATES:
            # A gain must stand out from the values' error, which grows slowly with the horizon.
            horizon = 1 / max(1 - batch.discount.mean().item(), 0.01)
            error = self.squared_error**0.5 * horizon**0.25
            pulls = caution * error * (rows >= self.replay.rows)
            return batch._replace(caution=torch.from_numpy(pulls).float())
        return batch

    def learn(self, batch: Batch) -> float:
        """Line 11. Returns the loss."""
        settings, ranks = self.settings, self.ranks
        seen = self.steps * ranks.size if settings.anneal_l2 else 1
        if self.learner.weights.target.is_cpu:
            batch = self.loss.compact(batch, settings.num_indices)
        self.learner.optimiser.share = self.learner.noise.step_share(settings.settle_after)
        loss = self.learner.update(batch, settings.l2 * self.learner.temperature / seen)
        if ranks.size > 1:  # so that all ranks fail together
            loss = ranks.average(torch.tensor(loss)).item()
        if not math.isfinite(loss):
            raise Diverged(f"The loss is {loss} at update {self.learner.updates}")
        if batch.caution is None:  # A pull adds to the error, and so would feed on itself.
            self.squared_error += (abs(loss) - self.squared_error) / min(self.learner.updates, 100)
        if (settings.settle_after or self.memory) and self.learner.updates % noise.PERIOD == 0:
            self.learner.noise.observe(loss, self._variance_of_values(batch))
        self.health.add_loss(loss)
        if self.learner.updates % health.PERIOD == 0 and ranks.rank == 0:
            self._check_health()
        return loss

    @torch.no_grad()
    def _variance_of_values(self, batch: Batch) -> float:
        values = self.enn(*self._with_indices(batch.x, 2)).mean(0).amax(-1)
        return self.ranks.average(values.var(correction=0).cpu()).item()

    @torch.no_grad()
    def _check_health(self) -> None:
        update, rewards, discount = (
            self.learner.updates,
            self.scales.rewards,
            self.settings.discount,
        )
        self.health.check_loss(update)
        self.health.check_rewards(rewards.largest)
        self.health.check_episodes(self.steps)
        if self.loss.meaning() == "td" and discount < 1:
            q = self.enn(*self._probe(observations=32, indices=16)).mean(0)
            allowed = -rewards.largest / (1 - discount), max(rewards.best, 0) / (1 - discount)
            scale = max([1.0, *(each.scale for each in priors_of(self.enn))])
            units = self.scales.units
            value = units.restored(self.replay.heads.greedy(q)[1].mean().item())
            self.health.check_values(
                update, value, allowed, scale * rewards.prior_gain * units.unit
            )

    @torch.no_grad()
    def q_std(self) -> float:
        """The network's spread over indices, averaged over recent observations and actions."""
        return self.enn(*self._probe(observations=32, indices=16)).std(0).mean().item()

    def _probe(self, observations: int, indices: int) -> tuple[Any, Tensor]:
        recent = self.replay.inputs(self.replay.newest(observations), self.scale.of_inputs)
        return self._with_indices(recent, indices)

    def _with_indices(self, x: Any, indices: int) -> tuple[Any, Tensor]:
        """The indices come from a generator of their own, so that looking changes nothing."""
        generator = Generator().manual_seed(derive(self.settings.seed, "probe"))
        x = self.learner.weights.readable(tree_map(lambda each: each.to(self.device), x))
        return x, self.enn.sample_index(indices, generator).to(self.device)

    def policy(self) -> Policy:
        """A copy of the network as it is now, which acts greedily and does not learn."""
        enn, scale = copying.deepcopy((self.enn, self.scale))
        enn.load_state_dict(self.learner.policy_weights(), strict=False)
        policy = Policy(enn.cpu(), scale.cpu(), self.scales.units, self.description, self.loss)
        policy.environment, policy.gaps = self.environment() or None, self.gaps
        policy.settings, policy.usual_reward = self.settings.to_data(), self.usual_reward
        policy.longest_episode = self.longest_episode
        return policy

    @property
    def usual_reward(self) -> float:
        """What a policy with memory assumes where it is not told a reward."""
        if not self.memory or self.replay.is_empty:
            return 0.0
        return float(self.replay.held().raw_reward.mean(dtype=float))

    @property
    def gaps(self) -> dict[str, Any]:
        """What a policy needs to undo advantage learning."""
        share, limit = self.settings.advantage, self.settings.advantage_limit
        masked = "legal" in self.replay.observations.tables
        return {"advantage": share, "limit": limit, "masked": masked}
