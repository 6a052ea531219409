"""The agent's settings, which are the `model` section of a config."""

from dataclasses import dataclass
from typing import Literal

from enndqn.errors import UserError, require_between, require_positive

TD_ONLY = ("double_q", "huber", "n_steps", "normalise_rewards", "normalise_observations")


@dataclass(frozen=True)
class Settings:
    """The settings of ENN-DQN.

    Args:
        loss: td for reinforcement learning; cross_entropy for bandits with rewards of 0 or 1.
        discount: γ.
        clip_rewards: Learn from rewards clipped to ±1.
        normalise_rewards: Learn from rewards divided by the largest so far.
        normalise_observations: Standardise observations that are far from unit size.
        n_steps: Steps of reward before the TD target bootstraps.
        double_q: Let the online network choose the target's action.
        huber: Use Huber's loss in place of the squared TD error.
        learning_rate: Adam's step size.
        adam_epsilon: Gradients below this size make steps in proportion to them.
        batch_size: Transitions in an update.
        num_indices: Epistemic indices in an update.
        l2: λ, the weight of the sum of squared parameters in the loss.
        anneal_l2: Divide λ by the number of transitions seen.
        replay_size: Transitions kept, on each device.
        recency: How much batches favour new transitions; 1 samples uniformly.
        learning_starts: Transitions collected before the first update.
        random_steps: Steps at the start that take random actions.
        calibrate_prior: Standardise the prior on the observations of the random steps.
        target_period: Updates between changes of the target network.
        target_rate: How far each change moves it towards the online network; 1 copies.
        acting_indices: Indices in an episode. An action's value is its best under any of them.
        average_over: The policy's weights are a moving average over about this many updates.
        epsilon: Chance of a random action.
        epsilon_decay_steps: Steps over which that chance falls from 1 to epsilon.
        freeze_torso: Keep the torso's weights as they are.
        compile: Use the tuned update; false runs plain PyTorch.
        threads: CPU threads for the network. Small networks are fastest on one.
        seed: Seeds the networks, the replay, the indices and the environments.
    """

    loss: Literal["td", "cross_entropy"] = "td"
    discount: float = 0.99
    clip_rewards: bool = False
    normalise_rewards: bool = False
    normalise_observations: bool = False
    n_steps: int = 1
    double_q: bool = False
    huber: bool = False
    learning_rate: float = 1e-3
    adam_epsilon: float = 1e-8
    batch_size: int = 128
    num_indices: int = 20
    l2: float = 0.0
    anneal_l2: bool = False
    replay_size: int = 10_000
    recency: float = 1.0
    learning_starts: int = 128
    random_steps: int = 100
    calibrate_prior: bool = True
    target_period: int = 4
    target_rate: float = 1.0
    acting_indices: int = 1
    average_over: int = 0
    epsilon: float = 0.0
    epsilon_decay_steps: int = 0
    freeze_torso: bool = False
    compile: bool = True
    threads: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("discount", "epsilon", "target_rate"):
            require_between(f"model.{name}", getattr(self, name), 0, 1)
        for name in ("learning_rate", "adam_epsilon", "target_rate"):
            require_positive(f"model.{name}", getattr(self, name))
        for name in ("l2", "random_steps", "epsilon_decay_steps", "average_over"):
            require_between(f"model.{name}", getattr(self, name), 0)
        for name in ("n_steps", "replay_size", "learning_starts", "target_period", "threads"):
            require_between(f"model.{name}", getattr(self, name), 1)
        require_between("model.batch_size", self.batch_size, 1, 1_000_000)
        require_between("model.num_indices", self.num_indices, 1, 100_000)
        require_between("model.acting_indices", self.acting_indices, 1, 1000)
        require_between("model.recency", self.recency, 1, 10)
        require_between("The seed", self.seed, 0, 2**32 - 1)
        if self.loss not in ("td", "cross_entropy"):
            raise UserError(f"model.loss must be td or cross_entropy, not {self.loss}.")
        for name in ("calibrate_prior", "normalise_observations"):
            if getattr(self, name) and not self.random_steps:
                raise UserError(f"model.{name} needs model.random_steps of at least 1.")
        for name in TD_ONLY:
            if self.loss != "td" and getattr(self, name) != getattr(Settings, name):
                raise UserError(
                    f"model.{name} needs model.loss td. For cross_entropy, start from a config "
                    "such as neural_bandit/epinet."
                )

    @property
    def warm_up_steps(self) -> int:
        return max(self.learning_starts, self.random_steps)

    def chance_of_random_action(self, step: int) -> float:
        if step < self.random_steps:
            return 1.0
        if step < self.epsilon_decay_steps:
            return 1 + (self.epsilon - 1) * step / self.epsilon_decay_steps
        return self.epsilon
