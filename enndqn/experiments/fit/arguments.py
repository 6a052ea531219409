"""The settings of `fit`, from configs, flags and the checkpoint that it continues."""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
import yaml
from jsonargparse import Namespace
from lightning.pytorch.cli import LightningArgumentParser
from lightning.pytorch.plugins.environments import TorchElasticEnvironment
from torch import Generator, nn

from enndqn.agent.settings import KINDS, Settings
from enndqn.callbacks.checkpointer import Saving
from enndqn.callbacks.collector import Collector
from enndqn.callbacks.evaluator import Evaluation
from enndqn.envs.recipe import canonical_id
from enndqn.errors import UserError, require_between
from enndqn.experiments.fit.accelerator import listed
from enndqn.networks import ENN
from enndqn.settings import configs, flags
from enndqn.storage import checkpoints
from enndqn.storage.runs import RunFolder
from enndqn.training.internals import SeedingCLI
from enndqn.training.module import ENNDQN
from enndqn.training.options import check_precision

TRAINER_DEFAULTS = {"devices": 1, "max_epochs": -1, "log_every_n_steps": 500}

# A run is one endless epoch with no validation loop, so the Trainer's other options mean nothing.
TRAINER_OPTIONS = {
    *("accelerator", "strategy", "devices", "num_nodes", "precision", "plugins"),
    *("max_steps", "max_time", "gradient_clip_val", "gradient_clip_algorithm"),
    *("logger", "log_every_n_steps", "callbacks", "default_root_dir", "profiler"),
    *(
        "enable_progress_bar",
        "enable_checkpointing",
        "deterministic",
        "benchmark",
        "detect_anomaly",
    ),
}
TYPES: dict[str, Any] = {"enn": Callable[[int, int, Generator], ENN], "torso": nn.Module | None}
ID_HELP = "A bsuite id, by default deep_sea/0, or anything that gymnasium.make takes."
OFFLINE_UPDATES = 20_000  # where no limit is given


class Arguments(SeedingCLI):
    """Parses, and leaves it to the command to build the run once it has claimed the folder."""

    def __init__(self, arguments: list[str]) -> None:
        self.flags = flags.expand(arguments, "fit")
        super().__init__(
            ENNDQN,
            save_config_callback=None,
            trainer_defaults=TRAINER_DEFAULTS,
            seed_everything_default=0,
            parser_kwargs={"prog": "enndqn fit", "exit_on_error": False, "allow_abbrev": False},
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--help_all", action="help", help="Describe every setting.")
        parser.add_argument(
            "--ckpt_path", type=str | None, help="A checkpoint to continue, or last."
        )
        for name, kind, default, help in [
            ("base", str, configs.DEFAULT, "The shipped config beneath a new run's settings."),
            ("data", str | None, None, "Logs to learn from: .npz, .csv, .parquet or a Minari id."),
            ("offline", bool, False, "Learn from the data alone, and take no step."),
            ("init_from", str | None, None, "A checkpoint whose network a new run starts from."),
            ("keep_replay", bool, False, "With init_from, start from its replay too."),
        ]:
            parser.add_argument(f"--{name}", type=kind, default=default, help=help)
        parser.add_class_arguments(Collector, "env", skip={"id"}, instantiate=False)
        parser.add_argument("--env.id", default=None, type=str | None, help=ID_HELP)
        for each in fields(Settings):
            if each.name != "seed":
                kind, help = TYPES.get(each.name, each.type), each.metadata["help"]
                usual = None if each.name in TYPES else each.default
                parser.add_argument(f"--model.{each.name}", type=kind, default=usual, help=help)
        parser.add_class_arguments(Saving, "checkpoint")
        parser.add_class_arguments(Evaluation, "evaluation")
        parser.add_lightning_class_args(self.trainer_class, "trainer")
        parser.set_defaults({f"trainer.{key}": value for key, value in TRAINER_DEFAULTS.items()})

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self._read({"model": configs.model_of(flags.last(self.flags, "base") or configs.DEFAULT)})
        self._check_trainer_options(self.config.trainer, parser.get_defaults().trainer)

    def _read(self, beneath: dict[str, Any]) -> None:
        given = [*configs.as_flags(beneath), *self.flags]
        self.config = flags.parse(self.parser, ["--model.enn=epinet", *given], KINDS)
        config, trainer = self.config, self.config.trainer
        if not config.offline and config.env.id is None:
            config.env.id = "deep_sea/0"
        if (
            config.offline
            and trainer.max_time is None
            and not flags.last(given, "trainer.max_steps")
        ):
            trainer.max_steps = OFFLINE_UPDATES

    def instantiate_classes(self) -> None:
        pass

    @property
    def named_folder(self) -> RunFolder | None:
        root = self.config.trainer.default_root_dir
        return None if root is None else RunFolder(root)

    @property
    def is_alone(self) -> bool:
        """Whether the run has one process in all, and no launcher has started several."""
        trainer = self.config.trainer
        if (given := str(trainer.devices)) in ("auto", "-1"):
            count = torch.cuda.device_count() if trainer.accelerator != "cpu" else 1
        else:
            count = int(given) if given.isdigit() else len(listed(given) or [])
        return count <= 1 and trainer.num_nodes == 1 and not TorchElasticEnvironment.detect()

    def continue_from(self, path: Path) -> dict[str, Any]:
        """Read a checkpoint, and put its settings beneath the flags."""
        checkpoint = checkpoints.read(path)
        if "config" not in checkpoint:
            raise UserError(
                f"{path} is not a whole run of `fit`. Resume from checkpoints/last.ckpt."
            )
        self._read(checkpoint["config"])
        return checkpoint

    def start_from_source(self) -> dict[str, Any] | None:
        """Read `init_from`, and put its agent's settings and its environment beneath the flags."""
        if self.config.init_from is None:
            if self.config.keep_replay:
                raise UserError("keep_replay needs init_from.")
            return None
        source = checkpoints.read(Path(self.config.init_from))
        env = checkpoints.unpack(source["environment"] or {})
        named = flags.last(self.flags, "env.id")
        if not env and not named and not self.config.offline:
            raise UserError(f"{self.config.init_from} names no environment. Give an --env.id.")
        same_id = env and (not named or canonical_id(self.config.env.id) == env["id"])
        kept = (
            {key: env[key] for key in ("id", "kwargs", "wrappers", "info_keys") if env.get(key)}
            if same_id
            else {}
        )
        model = {
            key: each for key, each in checkpoints.settings_of(source).items() if key != "seed"
        }
        Settings.of(model, {})  # which refuses parts that only Python can make
        changed = self.config.env.kwargs or {}
        self._read({"model": model, "env": kept})
        self.config.env.kwargs = kept.get("kwargs", {}) | changed or None
        return source

    def settings(self) -> dict[str, Any]:
        """Every setting as plain data. The folder is left out, so that these can start another."""
        settings = yaml.safe_load(self.parser.dump(self.config, skip_unset=False))
        settings.pop("ckpt_path")
        settings["base"] = "paper"  # so that any setting of a later release is off
        trainer = {
            key: value for key, value in settings["trainer"].items() if key in TRAINER_OPTIONS
        }
        settings["trainer"] = trainer
        del trainer["default_root_dir"]
        if str(trainer["devices"]).isdigit():  # which the parser reads as text
            trainer["devices"] = int(trainer["devices"])
        settings["env"]["id"] = settings["env"]["id"] and canonical_id(settings["env"]["id"])
        if settings["offline"] and settings["data"] is None:
            raise UserError("offline needs data to learn from.")
        settings["model"] = Settings(**settings["model"]).to_data()
        del settings["model"]["seed"]
        return settings

    def trainer_options(self) -> dict[str, Any]:
        """The Trainer's arguments, with any loggers, callbacks and plugins built."""
        config = self.config.clone()
        config.model.enn = config.model.torso = None  # which the agent builds
        return dict(vars(self.parser.instantiate(config).trainer))

    def seed_everything(self) -> None:
        if self.config.seed_everything is False:
            raise UserError("A run always has a seed. Give --seed_everything a number, or true.")
        require_between("seed_everything", self.config.seed_everything, 0, 2**32 - 1)
        super().seed_everything()

    @staticmethod
    def _check_trainer_options(given: Namespace, defaults: Namespace) -> None:
        check_precision(given.precision or 32)  # before Lightning swaps it for one that it prefers
        for key, default in defaults.items():
            if key not in TRAINER_OPTIONS and given[key] != default:
                raise UserError(
                    f"trainer.{key} does not apply to ENN-DQN, so leave it out. A run's length is "
                    "set by env.max_episodes, env.max_steps and trainer.max_steps."
                )
