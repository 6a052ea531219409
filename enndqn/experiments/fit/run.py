"""Builds a run from its arguments, and trains it."""

import shlex
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment

from enndqn.agent.agent import Agent
from enndqn.agent.naming import name_of
from enndqn.callbacks.checkpointer import AtomicIO, Checkpointer, Saving
from enndqn.callbacks.collector import Collector
from enndqn.callbacks.evaluator import Evaluation, Evaluator
from enndqn.callbacks.head_start import HeadStart
from enndqn.callbacks.offline import Offline
from enndqn.callbacks.progress import Progress
from enndqn.callbacks.recorder import Recorder
from enndqn.callbacks.signals import Abandoned, Signals
from enndqn.envs.spaces import Spaces
from enndqn.errors import UserError
from enndqn.experiments.fit import accelerator, resume
from enndqn.experiments.fit.arguments import Arguments
from enndqn.logs.sources import Source
from enndqn.storage import checkpoints
from enndqn.storage.runs import RunFolder
from enndqn.training.internals import become_first_rank, is_first_rank
from enndqn.training.module import ENNDQN
from enndqn.training.options import check_trainer


class Run:
    """An agent, its Trainer and its folder."""

    def __init__(
        self, arguments: Arguments, folder: RunFolder | None, checkpoint: dict[str, Any] | None
    ) -> None:
        source = arguments.start_from_source() if checkpoint is None else None
        arguments.seed_everything()
        settings = arguments.settings()
        self.module = ENNDQN(**settings["model"], config="paper", seed=settings["seed_everything"])
        if checkpoint is not None:
            self.module.settings.check_continues(checkpoint["enndqn"]["settings"])
            resume.check_changes(checkpoint["config"], settings)
        name, seed = name_of(self.module.settings), settings["seed_everything"]
        task = settings["env"]["id"] or "offline"
        self.folder = folder or RunFolder.new(task, name, f"seed{seed}")
        data = Source(settings["data"]) if settings["data"] and checkpoint is None else None
        self._head_start = HeadStart(source, checkpoint is None and settings["keep_replay"], data)
        self.collector: Collector
        if settings["offline"]:
            earlier = checkpoint or source
            spaces = earlier and Spaces.from_data(earlier["enndqn"]["description"]["spaces"])
            self.collector = Offline(spaces or data, **settings["env"])  # type: ignore[arg-type]
        else:
            self.collector = Collector(**settings["env"])
        trained_on = checkpoints.unpack(source["environment"] or {}) if source else {}
        if trained_on.get("wrappers") == self.collector.recipe.wrappers:
            states = trained_on.get("wrapper_states", [])  # The network expects what they learned.
            self.collector.recipe = replace(
                self.collector.recipe, wrapper_states=states, learns=True
            )
        self.ending = self.collector.ending
        self.signals = Signals(self.ending)
        self.recorder = Recorder(self.folder, self.collector, settings)
        self.trainer = self._trainer(arguments, settings, checkpoint)
        check_trainer(self.trainer, self.module.settings)  # before a strategy starts its processes

    @property
    def agent(self) -> Agent:
        return self.module.agent

    def tell(self, function: Callable[[dict[str, float]], object]) -> None:
        """Of each evaluation. What it raises ends the run, and is kept for after it is saved."""
        if self.recorder.evaluator is None or not self.recorder.evaluator.period:
            raise UserError("on_evaluation needs the setting evaluation.every_n_steps.")
        if not callable(function):
            raise UserError(f"on_evaluation must be a function, not {function!r}.")

        def listen(figures: dict[str, float]) -> None:
            try:
                function(dict(figures))
            except Exception as error:
                self.ending.raised = error
            if any(self.agent.ranks.gather(self.ending.raised is not None)):
                self.ending.raised = self.ending.raised or UserError(
                    "Another rank's function raised."
                )

        self.recorder.evaluator.listeners.append(listen)

    def _trainer(
        self,
        arguments: Arguments,
        settings: dict[str, Any],
        checkpoint: dict[str, Any] | None,
    ) -> Trainer:
        options = arguments.trainer_options()
        callbacks: list[Callback] = [self.signals, self.collector, self.recorder, self._head_start]
        evaluation, saving = Evaluation(**settings["evaluation"]), Saving(**settings["checkpoint"])
        if evaluation.every_n_steps or "Evaluator" in (checkpoint or {}).get("callbacks", ()):
            if settings["env"]["id"] is None:
                raise UserError("evaluation.every_n_steps needs an env.id to evaluate on.")
            self.recorder.evaluator = Evaluator(self.collector, evaluation, self.folder.best)
            callbacks.append(self.recorder.evaluator)
        if options["enable_progress_bar"] is not False:
            callbacks.append(Progress(self.ending))
        if options["enable_checkpointing"] is not False:
            callbacks.append(Checkpointer(self.recorder, saving))
        if options["logger"] in (None, True):
            options["logger"], self.recorder.with_tensorboard = False, True
        if options["accelerator"] == "auto":
            given, saved_on = options["devices"], checkpoint and checkpoint["enndqn"]["device"]
            run = self.module.settings, self.collector.spaces, saved_on or None
            options["accelerator"] = accelerator.choose(given, *run)
            if options["accelerator"] == "cpu" and (numbers := accelerator.listed(given)):
                options["devices"] = len(numbers)
        plugins = _listed(options["plugins"])
        if arguments.is_alone and not any(isinstance(p, ClusterEnvironment) for p in plugins):
            plugins.append(LightningEnvironment())
        options |= {
            "callbacks": [*callbacks, *_listed(options["callbacks"])],
            "plugins": [AtomicIO(checkpoint), *plugins],
            "default_root_dir": self.folder.path,
            "enable_model_summary": False,
        }
        try:
            return Trainer(**options)
        except (MisconfigurationException, ValueError) as error:
            raise UserError(f"The trainer's settings were refused: {error}") from error


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] * (value is not None)


def fit(flags: list[str], on_evaluation: Any = None) -> Run:
    """Train until a limit or a signal."""
    arguments = Arguments(flags)
    ckpt_path, first_rank = arguments.config.ckpt_path, is_first_rank()
    folder = resume.own_folder(ckpt_path, arguments.named_folder)
    with ExitStack() as stack:
        if folder and first_rank:  # before reading, so that no other process writes in between
            stack.enter_context(folder.claimed())
        path = resume.find_checkpoint(ckpt_path, folder)
        checkpoint = None if path is None else arguments.continue_from(path)
        if not first_rank and arguments.is_alone:  # A scheduler's variables do not make it a rank.
            become_first_rank()
            return fit(flags, on_evaluation)
        if folder and first_rank:
            resume.check_folder(folder, ckpt_path, checkpoint)
        run = Run(arguments, folder, checkpoint)
        if on_evaluation is not None:
            run.tell(on_evaluation)
        if not folder and first_rank:
            stack.enter_context(run.folder.claimed())
        stack.callback(run.signals.restore)
        try:
            run.trainer.fit(run.module, ckpt_path=path, weights_only=True)
        except Abandoned:
            print(f"Quit in mid-step. {how_to_resume(run.folder)}", file=sys.stderr)
            exit_with(run, 128 + run.ending.requested)
        except Exception as error:
            _explain(error, run)
    return run


def _explain(error: Exception, run: Run) -> None:
    """Raise the error with what the user can do next, unless it is only a signal's echo."""
    ending = run.ending
    if ending.requested and not ending.signal:
        # A signal to the whole group also kills a compiler, or a rank that is still starting.
        ending.signal = ending.requested
    elif not isinstance(error, UserError) or not (
        ending.tally.env_steps or run.trainer.global_step
    ):
        raise error
    elif run.trainer.is_global_zero:
        raise UserError(f"{error}\n{how_to_resume(run.folder)}") from error
    else:  # Once training has begun, the ranks share their errors, and rank 0 reports them.
        exit_with(run, 1)


def exit_with(run: Run, status: int) -> None:
    """Lightning's launcher would kill rank 0, perhaps in mid-report, if a child of it failed."""
    cluster = getattr(run.trainer.strategy, "cluster_environment", None)
    sys.exit(0 if isinstance(cluster, LightningEnvironment) and cluster.local_rank() else status)


def how_to_resume(folder: RunFolder) -> str:
    if not folder.last.exists():
        return "No checkpoint was saved."
    return f"Resume with: python -m enndqn fit --ckpt_path {shlex.quote(str(folder.last))}"
