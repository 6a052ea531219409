"""Settings that are objects, such as a network or a loss, and the data that stands for them."""

import copy
import inspect
import json
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Any, Self, TypeAlias

from enndqn.errors import UserError, require_known, suggest

# class_path and init_args, as in a config file. It is empty for what only Python can make.
Blueprint: TypeAlias = dict[str, Any]


class Part:
    """Remembers its constructor's arguments, so that a checkpoint can make it again."""

    _arguments: tuple[tuple[Any, ...], dict[str, Any]]
    _in_use = False

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        part = super().__new__(cls)
        part._arguments = arguments, keywords
        return part

    def __init__(self) -> None:
        pass

    def unshared(self) -> Self:
        """Itself for the first agent that is given it, and a copy for each later one."""
        shared, self._in_use = self._in_use, True
        return copy.deepcopy(self) if shared else self

    def state_dict(self) -> dict[str, Any]:
        """Whatever changes as the run goes on: numbers, text, arrays and tensors."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


@dataclass(frozen=True)
class Kind:
    """The objects that one setting takes: by name, class path, blueprint, class or `partial`."""

    setting: str
    base: type
    home: str  # the module that exports the shipped ones, and outlives the files that define them
    names: dict[str, str] = field(default_factory=dict)  # short name: class name
    supplied: int = 0  # leading arguments of the constructor that come from the agent

    def factory(self, given: Any) -> Callable[..., Any]:
        """A `partial` of the class wherever there is a class, with its keywords checked."""
        if isinstance(given, self.base) and not self.supplied:
            return given.unshared if isinstance(given, Part) else lambda: given
        if isinstance(given, str):
            given = {"class_path": given}
        if isinstance(given, dict):
            require_known(given, ("class_path", "init_args"), f"{self.setting}.")
            cls = self._find(str(given.get("class_path")))
            given = partial(cls, **given.get("init_args") or {})
        if isinstance(given, type):
            given = partial(given)
        if isinstance(given, partial) and isinstance(given.func, type):
            if not issubclass(given.func, self.base):
                raise UserError(f"{self._path(given.func)} is not a subclass of {self._base_name}.")
            if (known := self.keywords(given.func)) is not None:
                require_known(given.keywords, known, f"{self.setting}.")
        elif not callable(given) or isinstance(given, self.base):
            raise UserError(
                f"{self.setting} must be a name, a class path, a subclass of {self._base_name} or "
                f"a functools.partial of one, not a {type(given).__name__}."
            )
        return given

    def override(self, current: Any, given: Any) -> Any:
        """`given` in place of `current`, whose arguments stay if its class does.

        A dict may leave out the class, and may have arguments beside `init_args`.
        """
        try:
            before = self.describe(current, defaults=False)
        except UserError:  # There is none, or only the program that gives it again can import it.
            before = {}
        if isinstance(given, dict) and given:
            rest = dict(given)
            path = rest.pop("class_path", before.get("class_path"))
            arguments = (rest.pop("init_args", None) or {}) | rest
            if path is None:
                raise UserError(
                    f"{self.setting}.{next(iter(arguments), '')} needs a class in {self.setting}."
                )
            given = {"class_path": path, "init_args": arguments}
        if (
            given is None
            or isinstance(given, self.base)
            or not (new := self.describe(given, False))
        ):
            return given
        if new["class_path"] == before.get("class_path"):
            new["init_args"] = before["init_args"] | new["init_args"]
        # A class that was given stays one, since it may have no path to be imported by.
        return (
            new
            if isinstance(given, str | dict)
            else partial(self.factory(given), **new["init_args"])
        )

    def make(self, given: Any, *supplied: Any) -> Any:
        factory = self.factory(given)
        try:
            return factory(*supplied)
        except (TypeError, ValueError) as error:
            raise UserError(f"{self.setting} refused its arguments: {error}") from error

    def keywords(self, cls: type) -> list[str] | None:
        """None if the class takes any."""
        own = self._parameters(cls)
        any_at_all = any(each.kind is each.VAR_KEYWORD for each in own)
        return None if any_at_all else [each.name for each in own]

    def describe(self, given: Any, defaults: bool = True) -> Blueprint:
        if given == {}:
            return {}
        if isinstance(given, Part):
            arguments, keywords = given._arguments
            names = (each.name for each in self._parameters(type(given)))
            given = partial(type(given), **dict(zip(names, arguments, strict=False)), **keywords)
        made = self.factory(given)
        if not isinstance(made, partial) or not isinstance(made.func, type) or made.args:
            return {}
        own = self._parameters(made.func) if defaults else []
        unsaid = {each.name: each.default for each in own if each.default is not each.empty}
        try:
            init_args = json.loads(json.dumps(unsaid | made.keywords, default=_from_numpy))
        except TypeError:
            return {}
        return {"class_path": self._path(made.func), "init_args": init_args}

    def to_data(self, given: Any, defaults: bool = True) -> Blueprint | str | None:
        """As `describe`, but a shipped class that takes no arguments goes by its name."""
        if given is None:
            return None
        blueprint = self.describe(given, defaults)
        named = blueprint and not blueprint["init_args"] and self.is_shipped(blueprint)
        return self.name(blueprint) if named and self.names else blueprint

    def name(self, blueprint: Blueprint) -> str:
        """The short name of a shipped class, and the class's own name for any other."""
        short = {f"{self.home}.{cls}": name for name, cls in self.names.items()}
        return short.get(blueprint["class_path"], blueprint["class_path"].rpartition(".")[2])

    def is_shipped(self, blueprint: Blueprint) -> bool:
        return blueprint["class_path"].rpartition(".")[0] == self.home

    @property
    def _base_name(self) -> str:
        return self.base.__name__

    def _parameters(self, cls: type) -> list[inspect.Parameter]:
        constructor = inspect.signature(cls.__init__)  # type: ignore[misc]
        parameters = list(constructor.parameters.values())[1 + self.supplied :]
        return [each for each in parameters if not each.name.startswith("_")]

    def _path(self, cls: type) -> str:
        shipped = getattr(import_module(self.home), cls.__name__, None) is cls
        return f"{self.home if shipped else cls.__module__}.{cls.__qualname__}"

    def _find(self, path: str) -> Any:
        if "." not in path and ":" not in path:
            home = vars(import_module(self.home))
            classes = [name for name, each in home.items() if isinstance(each, type)]
            known = {name.lower(): name for name in classes} | self.names
            if (name := known.get(path.lower().replace("+", "_plus"))) is None:
                raise UserError(
                    f"{self.setting}: {path} is not a class path such as my_module.MyClass."
                    f"{suggest(path, self.names or classes)}"
                )
            return home[name]
        try:
            cls = pkgutil.resolve_name(path)
        except (ImportError, AttributeError, ValueError) as error:
            raise UserError(
                f"{self.setting}: cannot import {path} ({error}). Run from its folder."
            ) from error
        if not isinstance(cls, type):  # or a checkpoint could name any function, and have it run
            raise UserError(f"{path} is not a subclass of {self._base_name}.")
        return cls


def _from_numpy(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError
    return value.tolist()
