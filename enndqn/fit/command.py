"""Builds a run from its arguments, trains it, and says how it went."""

import shlex
import signal
import sys
from contextlib import ExitStack
from typing import Any

from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities import rank_zero_only
from torch import nn

from enndqn.agent import ENNDQN
from enndqn.callbacks.checkpointer import AtomicIO, Checkpointer, Saving
from enndqn.callbacks.collector import Collector
from enndqn.callbacks.evaluator import Evaluation, Evaluator
from enndqn.callbacks.progress import Progress
from enndqn.callbacks.recorder import Recorder
from enndqn.callbacks.signals import Signals
from enndqn.configuration import network_name
from enndqn.errors import UserError
from enndqn.fit import resume
from enndqn.fit.arguments import Arguments
from enndqn.networks import ENN, blueprint
from enndqn.runs import RunFolder
from enndqn.trainer_options import check_trainer


class Run:
    """An agent, its Trainer and its folder."""

    def __init__(
        self, arguments: Arguments, folder: RunFolder, checkpoint: dict[str, Any] | None
    ) -> None:
        settings = arguments.settings()
        if checkpoint is not None:
            resume.check_changes(checkpoint["config"], settings)
        self.folder = folder
        self.agent = _agent(settings["model"], settings["seed_everything"])
        self.collector = Collector(**settings["env"])
        self.signals = Signals(self.collector)
        self.recorder = Recorder(folder, self.collector, settings)
        self.trainer = self._trainer(arguments, settings, checkpoint)
        check_trainer(self.trainer, self.agent.settings)  # before a strategy starts its processes

    def _trainer(
        self, arguments: Arguments, settings: dict[str, Any], checkpoint: dict[str, Any] | None
    ) -> Trainer:
        options = arguments.trainer_options()
        callbacks: list[Callback] = [self.signals, self.collector, self.recorder]
        evaluation, saving = Evaluation(**settings["evaluation"]), Saving(**settings["checkpoint"])
        if evaluation.every_n_steps or "Evaluator" in (checkpoint or {}).get("callbacks", ()):
            callbacks.append(Evaluator(self.collector, evaluation, self.folder.best))
        if options["enable_progress_bar"] is not False:
            callbacks.append(Progress(self.collector))
        if options["enable_checkpointing"] is not False:
            callbacks.append(Checkpointer(self.recorder, saving))
        if options["logger"] in (None, True):
            options["logger"], self.recorder.with_tensorboard = False, True
        options |= {
            "callbacks": [*callbacks, *_listed(options["callbacks"])],
            "plugins": [AtomicIO(checkpoint), *_listed(options["plugins"])],
            "default_root_dir": self.folder.path,
            "enable_model_summary": False,
            "enable_autolog_hparams": False,
        }
        try:
            return Trainer(**options)
        except (MisconfigurationException, ValueError) as error:
            raise UserError(f"The trainer's settings were refused: {error}") from error


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] * (value is not None)


def _agent(model: dict[str, Any], seed: int) -> ENNDQN:
    torso = model["torso"] and blueprint.resolve(model["torso"], nn.Module)()
    settings = {key: value for key, value in model.items() if key not in ("enn", "torso")}
    agent = ENNDQN(blueprint.resolve(model["enn"], ENN), torso, seed=seed, **settings)
    agent.description["torso"] = model["torso"]
    return agent


def fit(flags: list[str]) -> Run:
    """Train until a limit or a signal."""
    arguments = Arguments(flags)
    ckpt_path, first_rank = arguments.config.ckpt_path, getattr(rank_zero_only, "rank", 0) == 0
    folder = resume.own_folder(ckpt_path, arguments.named_folder)
    with ExitStack() as stack:
        if folder and first_rank:  # before reading, so that no other process writes in between
            stack.enter_context(folder.claimed())
        path = resume.find_checkpoint(ckpt_path, folder)
        checkpoint = None if path is None else arguments.continue_from(path)
        if folder is None:
            config = arguments.config
            name = network_name(blueprint.normalised(config.model.enn.as_dict())["class_path"])
            folder = RunFolder.new(config.env.id, name, f"seed{config.seed_everything}")
            if first_rank:
                stack.enter_context(folder.claimed())
        if first_rank:
            resume.check_folder(folder, ckpt_path, checkpoint)
        run = Run(arguments, folder, checkpoint)
        del checkpoint  # which holds a second copy of the replay
        stack.callback(run.signals.restore)
        try:
            run.trainer.fit(run.agent, ckpt_path=path, weights_only=True)
        except Exception as error:
            _explain(error, run)
    return run


def _explain(error: Exception, run: Run) -> None:
    """Raise the error with what the user can do next, unless it is only a signal's echo."""
    collector = run.collector
    if collector.requested_stop and not collector.signal:
        # A signal to the whole group also kills a compiler, or a rank that is still starting.
        collector.signal = collector.requested_stop
    elif not isinstance(error, UserError) or not collector.tally.env_steps:
        raise error
    elif run.trainer.is_global_zero:
        raise UserError(f"{error}\n{_how_to_resume(run.folder)}") from error
    else:  # Once training has begun, the ranks share their errors, and rank 0 reports them.
        _exit(run, 1)


def _exit(run: Run, status: int) -> None:
    """Lightning's launcher would kill rank 0, perhaps in mid-report, if a child of it failed."""
    cluster = getattr(run.trainer.strategy, "cluster_environment", None)
    sys.exit(0 if isinstance(cluster, LightningEnvironment) and cluster.local_rank() else status)


def _how_to_resume(folder: RunFolder) -> str:
    if not folder.last.exists():
        return "No checkpoint was saved."
    return f"Resume with: python -m enndqn fit --ckpt_path {shlex.quote(str(folder.last))}"


def _closing_summary(run: Run) -> str:
    summary, tally = run.folder.read_summary(), run.collector.tally
    cause = f" by {signal.Signals(run.collector.signal).name}" if run.collector.signal else ""
    lines = [
        f"{'Finished' if summary['finished'] else 'Stopped' + cause}: {summary['enn']} on "
        f"{summary['env']}, {summary['episodes']:,} episodes and {summary['updates']:,} updates in "
        f"{summary['seconds']:,.0f} s ({run.agent.learner.path.name})."
    ]
    if tally.episodes:
        regret = "" if tally.total_regret is None else f" Total regret: {tally.total_regret:,.1f}."
        count = len(tally.recent_returns)
        lines.append(
            f"Mean return of the last {count} episode(s): {tally.recent_return:.4g}.{regret}"
        )
    if tally.is_deep_sea:
        solved = tally.solved_episode
        lines.append(f"DeepSea solved at episode {solved:,}." if solved else "DeepSea not solved.")
    lines.append(f"Results are in {run.folder.path}, starting with summary.json and episodes.csv.")
    return "\n".join(lines if summary["finished"] else [*lines, _how_to_resume(run.folder)])


def main(arguments: list[str]) -> None:
    run = fit(arguments)
    if run.trainer.is_global_zero:
        print(_closing_summary(run), flush=True)
    if run.collector.signal:
        _exit(run, 128 + run.collector.signal)
