"""From an id to a Gymnasium environment."""

import importlib
import inspect
import pkgutil
import re
from dataclasses import dataclass, field
from typing import Any

import gymnasium
from bsuite import sweep

from enndqn.envs import families, learned
from enndqn.envs.bsuite_env import BsuiteEnv
from enndqn.envs.contract import with_keys
from enndqn.errors import UserError, suggest

EXPERIMENTS = sorted({id.partition("/")[0] for id in sweep.SWEEP})
_REFUSALS = (
    ImportError,
    AttributeError,
    TypeError,
    ValueError,
    AssertionError,
    gymnasium.error.Error,
)


def canonical_id(id: str) -> str:
    """The registered spelling of an id, whatever its letter case."""
    module, colon, name = id.strip().rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise UserError(f"env.id {id}: {error}. Run from its folder, or install it.") from error
    if name not in sweep.SWEEP and name not in gymnasium.registry:
        families.register(name)
    known = [*sweep.SWEEP, *(f"bsuite/{each}-v0" for each in EXPERIMENTS), *gymnasium.registry]
    matches = [name] if name in known else [each for each in known if each.lower() == name.lower()]
    if not matches:  # As Gymnasium does, take an id with no version for the latest.
        versions = [each for each in known if re.fullmatch(rf"{re.escape(name)}-v\d+", each, re.I)]
        matches = sorted(versions, key=lambda each: int(each.rpartition("-v")[2]))[-1:]
    if len(matches) != 1:
        raise UserError(
            f"Unknown env.id {id}.{suggest(name, known)} Give a bsuite id such as catch/0, a "
            "Gymnasium id such as CartPole-v1, or module:Id."
        )
    return module + colon + matches[0]


def bsuite_experiment(id: str) -> str | None:
    """The experiment behind `catch/0` or `bsuite/catch-v0`."""
    match = re.fullmatch(r"(\w+)/\d+|bsuite/(\w+)-v0", id)
    name = match and (match[1] or match[2])
    return name if name in EXPERIMENTS else None


@dataclass(frozen=True)
class Recipe:
    """How to make an environment, as data unless it is given as an object or a function."""

    id: Any
    kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: list[Any] = field(default_factory=list)
    mnist_dir: str | None = None
    task_seed: int = 0  # picks the problem of a bandit or a DeepSea, unless the id or kwargs do
    wrapper_states: list[dict[str, Any]] = field(default_factory=list)
    learns: bool = False  # whether wrappers go on from those states, or are frozen in them
    info_keys: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls, id: Any, kwargs: dict[str, Any] | None, wrappers: list[Any] | None, mnist_dir: Any
    ) -> "Recipe":
        if not (isinstance(id, str | gymnasium.Env) or callable(id)):
            raise UserError(
                "The environment must be an id, a gymnasium.Env or a function that makes one, not "
                f"a {type(id).__name__}. For several copies, use num_envs or a Collector."
            )
        id = canonical_id(id) if isinstance(id, str) else id
        return cls(id, kwargs or {}, wrappers or [], mnist_dir)

    @property
    def name(self) -> str:
        return self.id if isinstance(self.id, str) else "the environment"

    @property
    def experiment(self) -> str | None:
        return bsuite_experiment(self.name)

    def make(self, **extra: Any) -> gymnasium.Env:
        if isinstance(self.id, gymnasium.Env):
            env: gymnasium.Env = _Borrowed(self.id)
        elif isinstance(self.id, str):
            env = self._by_id(canonical_id(self.id), extra)
        elif not isinstance(env := self.id(**self.kwargs | extra), gymnasium.Env):
            raise UserError(f"{self.id} made a {type(env).__name__}, not a gymnasium.Env.")
        env = families.mended(env)
        for wrapper in self.wrappers:
            env = _wrap(env, wrapper)
        env = _Reporting(env, self.info_keys) if self.info_keys else env
        if self.wrapper_states:
            learned.restore(layers := learned.layers_of(env), self.wrapper_states)
            learned.freeze([] if self.learns else layers)
        return env

    def _by_id(self, id: str, extra: dict[str, Any]) -> gymnasium.Env:
        try:
            return self._bare(id, self.kwargs | extra)
        except (TypeError, ValueError, ZeroDivisionError) as error:
            if not self.kwargs and not bsuite_experiment(id):
                raise
            raise UserError(f"{id} does not take env.kwargs {self.kwargs}: {error}") from error
        except gymnasium.error.Error as error:
            raise UserError(f"Cannot make {id}: {error}") from error

    def _bare(self, id: str, kwargs: dict[str, Any]) -> gymnasium.Env:
        if experiment := bsuite_experiment(id):
            kwargs = {**sweep.SETTINGS.get(id, {}), **kwargs}
            return BsuiteEnv(experiment, kwargs, self.task_seed, self.mnist_dir)
        if id.startswith("enndqn/"):
            kwargs = {"problem_seed": self.task_seed} | kwargs
        return gymnasium.make(id, **{"disable_env_checker": True} | kwargs)


class _Borrowed(gymnasium.Wrapper):
    def close(self) -> None:
        """Whoever made the environment closes it."""


class _Reporting(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, keys: list[str]) -> None:
        super().__init__(env)
        self._keys = keys

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        info = with_keys(info, self._keys) if terminated or truncated else info
        return observation, reward, terminated, truncated, info


def _wrap(env: gymnasium.Env, wrapper: Any) -> gymnasium.Env:
    """`wrapper` is a class path, or a mapping with `class_path` and `init_args`."""
    spec = {"class_path": wrapper} if isinstance(wrapper, str) else wrapper
    if not isinstance(spec, dict) or set(spec) - {"init_args"} != {"class_path"}:
        raise UserError(f"env.wrappers: {wrapper} must be a path, or class_path with init_args.")
    path = spec["class_path"]
    try:
        cls = pkgutil.resolve_name(path)
        if not (isinstance(cls, type) and issubclass(cls, gymnasium.Wrapper)):
            raise UserError(f"env.wrappers: {path} is not a gymnasium.Wrapper.")
        arguments = dict(spec.get("init_args") or {})
        for name, parameter in inspect.signature(cls.__init__).parameters.items():
            if isinstance(arguments.get(name), list) and "tuple" in str(parameter.annotation):
                arguments[name] = tuple(arguments[name])  # which YAML has no way to write
        return cls(env, **arguments)
    except _REFUSALS as error:
        raise UserError(f"env.wrappers: cannot apply {path}: {error}") from error
