"""The `model` section of a config: every owner's settings, under one flat set of keys."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, Self

from enndqn.agent.actor import ActorSettings
from enndqn.envs.spaces import Reading
from enndqn.errors import UserError, require_known, require_unchanged
from enndqn.exploration import EXPLORATIONS
from enndqn.learning.learner import LearnerSettings
from enndqn.learning.optimiser import OPTIMIZERS, SCHEDULERS
from enndqn.losses import LOSSES, Loss
from enndqn.networks.blueprint import NETWORKS, TORSOS, describe
from enndqn.replay.ring import ReplaySettings
from enndqn.settings import configs
from enndqn.settings.groups import setting
from enndqn.settings.parts import Kind

KINDS: dict[str, Kind] = {
    **{"enn": NETWORKS, "torso": TORSOS, "loss": LOSSES, "exploration": EXPLORATIONS},
    **{"optimizer": OPTIMIZERS, "lr_scheduler": SCHEDULERS},
}
# How each setting that is an object becomes data.
PARTS: dict[str, Callable[[Any], Any]] = {
    "enn": describe,
    "torso": partial(TORSOS.to_data, defaults=False),
    "loss": LOSSES.to_data,
    "exploration": EXPLORATIONS.to_data,
    "optimizer": partial(OPTIMIZERS.to_data, defaults=False),
    "lr_scheduler": partial(SCHEDULERS.to_data, defaults=False),
}
# The saved networks and random streams were made from these, so they cannot change on resume.
FIXED = (
    *("seed", "enn", "torso", "freeze_torso", "loss", "exploration", "acting_indices"),
    *("lr_scheduler", "random_steps", "calibrate_prior"),
    *("normalise_rewards", "normalise_observations", "bear_outliers", "read_grids"),
    *("outweigh_costs", "lazy_tables", "memory", "joint_actions", "action_levels"),
)
FROM_RANDOM_STEPS = ("calibrate_prior", "normalise_observations", "bear_outliers", "outweigh_costs")


@dataclass(frozen=True)
class Settings(LearnerSettings, ReplaySettings, ActorSettings):
    """The fields' defaults are the config `paper`, on which the others build."""

    learning_starts: int = setting(128, "Transitions collected before the first update.", 1)
    settle_after: int = setting(
        0, "Noisy updates after which step size and target_rate fall, to a tenth; 0 never."
    )
    caution: float = setting(0.0, "Pull towards logged actions, in units of the TD error.")
    normalise_rewards: bool = setting(False, "Learn from rewards in units of the largest so far.")
    normalise_observations: bool = setting(False, "Standardise each input as the data comes.")
    bear_outliers: bool = setting(False, "Limit a few huge rewards, and huge observations.")
    outweigh_costs: bool = setting(False, "Enlarge the prior where only doing nothing is free.")
    read_grids: bool = setting(False, "Read small grids of bytes as numbers, not as images.")
    joint_actions: int = setting(
        4096, "Combinations of discrete entries that may each have a value of their own.", 1, 65_536
    )
    action_levels: int = setting(3, "Values learned along each continuous entry; odd.", 3, 65)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.to_data()  # which checks the parts
        for name in FROM_RANDOM_STEPS:
            if getattr(self, name) and not self.random_steps:
                raise UserError(f"model.{name} needs model.random_steps of at least 1.")
        if self.action_levels % 2 == 0:
            raise UserError(f"model.action_levels must be odd, not {self.action_levels}.")
        if self.freeze_torso and self.torso is None:
            raise UserError("model.freeze_torso needs a model.torso to freeze.")
        for name in (self.loss if isinstance(self.loss, Loss) else LOSSES.make(self.loss)).refuses:
            if getattr(self, name) != getattr(Settings, name):
                raise UserError(
                    f"model.{name} needs model.loss td. For another, start from a config "
                    "such as neural_bandit/epinet or paper."
                )

    @classmethod
    def of(cls, start: dict[str, Any], given: dict[str, Any]) -> Self:
        """`given` on top of `start`. It may hold the network's own arguments as well."""
        names = [each.name for each in fields(cls)]
        require_known(start, names, "model.")
        settings = start | {key: value for key, value in given.items() if key in names}
        for name in PARTS:
            if settings.get(name) == {}:
                raise UserError(f"The {name} was made in Python. Pass one like it: {name}=...")
        if "enn" in given:
            settings["enn"] = NETWORKS.override(start.get("enn"), given["enn"])
        if rest := {key: value for key, value in given.items() if key not in names}:
            enn = NETWORKS.factory(settings.get("enn", cls.enn))
            own = NETWORKS.keywords(getattr(enn, "func", object))
            require_known(rest, [*names, *(rest if own is None else own)])
            settings["enn"] = partial(enn, **rest)
        return cls(**settings)

    @classmethod
    def of_config(cls, name: str, given: dict[str, Any]) -> Self:
        return cls.of(configs.model_of(name), given)

    @property
    def warm_up_steps(self) -> int:
        return max(self.learning_starts, self.random_steps)

    @property
    def reading(self) -> Reading:
        grids = self.read_grids and self.torso is None  # A user's torso gets an image as an image.
        return Reading(grids, self.joint_actions, self.action_levels)

    def to_data(self) -> dict[str, Any]:
        return vars(self) | {name: data(getattr(self, name)) for name, data in PARTS.items()}

    def check_continues(self, saved: dict[str, Any]) -> None:
        """Refuse to go on from a run that was made from other settings."""
        now = self.to_data()
        for name in FIXED:
            before = saved.get(name, now[name])  # Format 1 does not always say.
            if before != now[name] and name in PARTS and _path(before) == _path(now[name]):
                before = PARTS[name](before)  # with the defaults of arguments that it has gained
            if {} not in (before, now[name]) or None in (before, now[name]):
                label = "seed_everything" if name == "seed" else f"model.{name}"
                require_unchanged(label, before, now[name])


def _path(part: Any) -> Any:
    return part.get("class_path") if isinstance(part, dict) else part
