"""What enndqn/training/internals.py assumes of Lightning, held to the installed version."""

import re

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.strategies import DDPStrategy

from enndqn.training import internals
from tests.driving import ROOT


class Stream:
    def __init__(self, events):
        self.events = events

    def __iter__(self):
        while True:
            self.events.append("sample")
            yield torch.zeros(1)


class Sized(Stream):
    def __len__(self):
        return 10**12


class Bare(internals.LeanModule):
    def __init__(self, stream=Sized):
        super().__init__()
        self.weight, self.events = torch.nn.Parameter(torch.zeros(1)), []
        self.stream, self.automatic_optimization = stream, False

    def train_dataloader(self):
        return self.stream(self.events)

    def training_step(self, batch, batch_idx):
        self.events.append("step")
        self.batch = batch
        assert batch_idx < 10, "the run has not ended"
        self.count_optimizer_step()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def fit(module=None, *data, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(max_steps=2, accelerator="cpu", **quiet, **options)
    trainer.fit(module or Bare(), *data)
    return trainer


@pytest.mark.parametrize(("stream", "second"), [(Sized, "step"), (Stream, "sample")])
def test_lightning_fetches_ahead_only_from_a_stream_with_no_length(stream, second):
    assert fit(Bare(stream)).lightning_module.events[:2] == ["sample", second]


def test_a_counted_step_is_a_global_step():
    assert fit().global_step == 2


def test_lightning_asks_the_module_to_transfer_each_batch(monkeypatch):
    monkeypatch.setattr(Bare, "_on_before_batch_transfer", lambda _, batch, **k: batch + 1)
    monkeypatch.setattr(Bare, "_apply_batch_transfer_handler", lambda _, batch, **k: batch + 2)
    assert fit().lightning_module.batch == 3


def test_a_subclasss_transfer_hooks_are_not_skipped():
    class Shifted(Bare):
        def on_before_batch_transfer(self, batch, dataloader_idx):
            return batch + 1

        def on_after_batch_transfer(self, batch, dataloader_idx):
            return batch + 2

    assert fit(Shifted()).lightning_module.batch == 3


class Hooked(Bare):
    def on_train_batch_end(self, *_):
        self.events.append("hook")


def watched(module, lean, **options):
    """All that a callback, a logger and a checkpoint see of a run, and of its resumed part."""
    seen = []

    def look(trainer, module, *arguments):
        if trainer.global_step > 1:  # so that the first steps have nothing to log
            module.log("looks", len(seen))
        seen.append(repr((arguments, trainer.callback_metrics, trainer.fit_loop.state_dict())))

    for steps, path in (4, None), (7, "end.ckpt"):
        logger = CSVLogger(".")
        logger.log_metrics = lambda *metrics, **step: seen.append((metrics, step))
        watcher = LambdaCallback(on_train_batch_start=look, on_train_batch_end=look)
        given = {"logger": logger, "log_every_n_steps": 2, "callbacks": watcher} | options
        quiet = {"enable_checkpointing": False, "enable_model_summary": False}
        trainer = lightning.Trainer(max_steps=steps, accelerator="cpu", **quiet, **given)
        if lean:
            internals.make_lean(trainer)
        trainer.fit(module, ckpt_path=path)
        trainer.save_checkpoint("end.ckpt")
    return seen, module.events


@pytest.mark.filterwarnings("ignore:You're resuming")
@pytest.mark.parametrize(
    ("module", "options", "short"),
    [(Bare, {}, True), (Hooked, {}, False), (Bare, {"precision": "bf16-mixed"}, False)],
)
def test_nobody_can_tell_the_lean_loop_from_lightnings(module, options, short):
    assert watched(lean := module(), True, **options) == watched(module(), False, **options)
    assert lean._only_steps == short


def test_outside_data_is_told_from_the_modules_own():
    assert not internals.has_outside_data(fit())
    assert internals.has_outside_data(fit(None, Sized([])))


def test_a_strategy_that_forks_is_told_from_one_that_does_not():
    assert [internals.forks(DDPStrategy(start_method=m)) for m in ("popen", "spawn")] == [0, 1]


def test_a_lambda_callback_overrides_only_the_hooks_that_it_is_given():
    callback = LambdaCallback(on_after_backward=print)
    names = ("on_after_backward", "on_before_backward")
    assert [internals.overrides(callback, name, lightning.Callback) for name in names] == [1, 0]


def test_early_stopping_checks_when_asked_and_not_as_the_run_ends():
    stopper = EarlyStopping("score", patience=1)
    internals.check_only_when_asked(stopper)
    trainer = fit(callbacks=[stopper])  # A check would raise, since there is no score yet.
    trainer.callback_metrics["score"] = torch.tensor(1.0)
    for expected in (False, True):
        internals.check_now(stopper, trainer)
        assert trainer.should_stop == expected


@pytest.mark.filterwarnings("ignore:Using ModelCheckpoint")
def test_a_model_checkpoint_saves_at_the_period_that_it_is_given():
    saver = ModelCheckpoint(save_top_k=-1)
    assert internals.saving_period(saver, default=1) == 1
    fit(callbacks=[saver])
    assert len(list(saver._fs.ls(saver.dirpath))) == 2


def test_a_schedules_interval_is_read_under_manual_optimisation():
    class Scheduled(Bare):
        def configure_optimizers(self):
            sgd = super().configure_optimizers()
            schedule = {"scheduler": torch.optim.lr_scheduler.StepLR(sgd, 1), "interval": "step"}
            return [sgd], [schedule]

    module = Scheduled()
    module.trainer = lightning.Trainer(accelerator="cpu")
    assert internals.configured_optimizers(module)[1][0].interval == "step"
    assert not module.automatic_optimization


def test_no_other_file_reaches_into_lightning():
    private = re.compile(r"(trainer|strategy|stopper|saver|super\(\))\._[a-z]|fit_loop")
    files = [*ROOT.glob("enndqn/**/*.py"), *ROOT.glob("callbacks/*.py")]
    with_lightning = {
        each.name: text for each in files if "lightning" in (text := each.read_text())
    }
    assert [name for name, text in with_lightning.items() if private.search(text)] == [
        "internals.py"
    ]
