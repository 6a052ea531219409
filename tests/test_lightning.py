"""ENNDQN under a plain Trainer, with Lightning's own callbacks, loggers and hooks."""

from datetime import timedelta
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

from enndqn import ENNDQN, Collector, UserError, load
from tests.driving import QUICK, SMALL, fit, summary, train


def weights(trainer):
    return trainer.lightning_module.agent.learner.weights.online.detach()


def test_the_curves_reach_callback_metrics_and_a_csv_logger_while_the_run_goes_on():
    on_disk = []

    def read(trainer, *_):
        if trainer.global_step == 25:
            on_disk.extend(pd.read_csv(Path(trainer.logger.log_dir, "metrics.csv")).step)

    logger = CSVLogger("logs", flush_logs_every_n_steps=10)
    trainer = train(callbacks=[LambdaCallback(on_train_batch_end=read)], logger=logger)
    assert on_disk == [10, 20]
    assert trainer.callback_metrics["episode/count"] == 20 + 30
    assert trainer.callback_metrics["train/loss"] == pytest.approx(trainer.lightning_module.loss)


class Logging(ENNDQN):
    def training_step(self, batch, batch_idx):
        super().training_step(batch, batch_idx)
        self.log("mine", float(min(self.global_step, 10)))


def test_a_subclass_logs_its_own_metric_and_stops_early_on_it():
    stopper = EarlyStopping("mine", mode="max", patience=2)
    trainer = train(Logging(**SMALL), callbacks=[stopper], logger=CSVLogger("logs"), max_steps=99)
    assert trainer.global_step == 30
    assert list(pd.read_csv("logs/lightning_logs/version_0/metrics.csv").mine.dropna()) == [10] * 3


@pytest.mark.parametrize(("monitor", "end"), [("episode/return", 30), ("evaluation/return", 21)])
def test_early_stopping_counts_only_new_points_and_finishes_the_run(monitor, end):
    stopper = "--trainer.callbacks EarlyStopping --trainer.callbacks.patience 2"
    fit(
        "run",
        f"--env.id Toy/Drip-v0 {QUICK} --trainer.max_steps 99 --trainer.log_every_n_steps 10 "
        f"--evaluation.every_n_steps 7 {stopper} --trainer.callbacks.monitor {monitor}",
    )
    assert summary("run").items() >= {"updates": end, "finished": True}.items()


@pytest.mark.parametrize(("period", "step"), [(None, 10), (4, 4)])
def test_model_checkpoint_keeps_the_best_point_rather_than_the_last(period, step):
    best = ModelCheckpoint("best", monitor="episode/count", mode="min", every_n_train_steps=period)
    train(callbacks=[best], enable_checkpointing=True)
    assert best.best_model_path.endswith(f"step={step}.ckpt")
    assert load(best.best_model_path).act(np.eye(3)[:1]) in range(3)


def test_a_checkpoint_of_weights_only_holds_a_policy_and_no_replay():
    train().save_checkpoint("small.ckpt", weights_only=True)
    load("small.ckpt")
    with pytest.raises(UserError, match="only a policy"):
        train(ckpt_path="small.ckpt")


def test_load_from_checkpoint_gives_the_agent_and_a_fit_goes_on_from_it():
    first = train(ENNDQN.recommended(**SMALL, prior_scale=0.3))
    first.save_checkpoint("a.ckpt")
    loaded = ENNDQN.load_from_checkpoint("a.ckpt", learning_rate=1e-30)
    values = (each.policy().q_values(np.eye(3)[:1]) for each in (first.lightning_module, loaded))
    assert np.array_equal(*values)
    second = train(loaded, Collector("Toy/Cue-v0", num_envs=2), max_steps=5)
    torch.testing.assert_close(weights(second), weights(first), atol=1e-20, rtol=0)
    assert (loaded.agent.learner.updates, loaded.agent.steps) == (35, 50 + 10)


def test_gradient_hooks_fire_in_order_on_the_plain_path_and_see_each_parameters_gradient():
    calls = []

    def note(name):
        return lambda _, module, *rest: calls.append(
            (name, bool(module.enn.base[2].bias.grad.any()))
        )

    names = ["on_before_zero_grad", "on_before_backward", "on_after_backward"]
    names += ["on_before_optimizer_step"]
    trainer = train(callbacks=[LambdaCallback(**{name: note(name) for name in names})])
    assert calls[:4] == list(zip(names, [False, False, True, True], strict=True))
    assert len(calls) == 4 * 30
    assert weights(trainer).equal(weights(train(ENNDQN(**SMALL, compile=False))))


def test_a_gradient_that_a_hook_replaces_is_the_one_that_is_applied():
    class Still(ENNDQN):
        def on_before_optimizer_step(self, optimizer):
            for parameter in self.enn.base.parameters():
                parameter.grad = torch.zeros_like(parameter)

    enn, fresh = (train(Still(**SMALL), max_steps=n).lightning_module.enn for n in (30, 0))
    assert enn.base[0].weight.equal(fresh.base[0].weight)
    assert not enn.head.bias.equal(fresh.head.bias)


class WithSGD(ENNDQN):
    def configure_optimizers(self):
        sgd = torch.optim.SGD(self.parameters(), lr=0.01, momentum=0.5)
        halving = torch.optim.lr_scheduler.StepLR(sgd, 10, 0.5)
        return {"optimizer": sgd, "lr_scheduler": {"scheduler": halving, "interval": "step"}}


def test_an_overridden_configure_optimizers_trains_as_the_settings_would_and_resumes():
    sgd = {"class_path": "SGD", "init_args": {"momentum": 0.5}}
    halving = {"class_path": "StepLR", "init_args": {"step_size": 10, "gamma": 0.5}}
    named = train(ENNDQN(**SMALL, optimizer=sgd, learning_rate=0.01, lr_scheduler=halving))
    unbroken = train(WithSGD(**SMALL))
    torch.testing.assert_close(weights(unbroken), weights(named))
    assert unbroken.optimizers[0].param_groups[0]["lr"] == 0.01 / 8
    train(WithSGD(**SMALL), max_steps=13).save_checkpoint("a.ckpt")
    assert weights(train(WithSGD(**SMALL), ckpt_path="a.ckpt")).equal(weights(unbroken))


class Stepping(ENNDQN):
    def optimizer_step(self, *arguments):
        pass


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: train(train_dataloaders=[1, 2]), "no dataloader"),
        (lambda: train(Stepping()), "Stepping.optimizer_step would never be called"),
        (lambda: train(WithSGD(optimizer="AdamW")), "leave out optimizer"),
        (lambda: train(max_steps=-1, max_epochs=1), "max_epochs cannot end a run"),
        (lambda: train(callbacks=[EarlyStopping("episode/retrun")]), "mean episode/return"),
        (
            lambda: train(
                callbacks=[ModelCheckpoint(train_time_interval=timedelta(seconds=1))],
                enable_checkpointing=True,
            ),
            "train_time_interval",
        ),
        (lambda: train(collector=train().callbacks[0]), "serves one fit"),
        (lambda: train(train().lightning_module), "fits once"),
        (lambda: ENNDQN().policy(), "not been trained"),
        (lambda: Collector(num_env=2), "Did you mean num_envs"),
        (lambda: Collector(gymnasium.make("Toy/Cue-v0"), num_envs=2), "a function that makes"),
        (lambda: Collector([gymnasium.make("Toy/Cue-v0")]), "use num_envs"),
    ],
)
def test_what_cannot_work_is_refused_by_name(attempt, message):
    with pytest.raises(UserError, match=message):
        attempt()


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"seed": 1}, "seed"),
        ({"normalise_rewards": False}, "normalise_r"),
        ({"index_dim": 3}, "dim"),
    ],
)
def test_python_gets_the_command_lines_refusals_on_resume(change, name):
    train(max_steps=2).save_checkpoint("a.ckpt")
    with pytest.raises(UserError, match=f"{name}.* cannot change on resume"):
        train(ENNDQN(**SMALL, **change), ckpt_path="a.ckpt")


@pytest.mark.parametrize("change", [{"kwargs": {"start": 0}}, {"num_envs": 2}])
def test_and_those_for_the_environment(change):
    train(max_steps=2).save_checkpoint("a.ckpt")
    with pytest.raises(UserError, match=f"env.{next(iter(change))}.* cannot change on resume"):
        train(collector=Collector("Toy/Cue-v0", **change), ckpt_path="a.ckpt")


def test_an_id_an_environment_and_a_factory_give_the_same_run():
    made, closed = gymnasium.make("Toy/Cue-v0"), []
    made.close = lambda: closed.append(True)
    given = (made, lambda: gymnasium.make("Toy/Cue-v0"))
    assert all(weights(train(collector=Collector(each))).equal(weights(train())) for each in given)
    assert not closed


def test_numpy_values_and_paths_come_back_from_a_checkpoint():
    kwargs = {"at": np.int64(3), "fault": Path("maps")}
    module = ENNDQN(**SMALL, discount=np.float32(0.5), index_dim=np.int64(3))
    train(module, Collector("Toy/Walk-v0", kwargs)).save_checkpoint("a.ckpt")
    assert load("a.ckpt").environment["kwargs"] == kwargs
    assert ENNDQN.load_from_checkpoint("a.ckpt").settings.discount == 0.5


def test_every_update_comes_from_the_dataloader_through_training_step(monkeypatch):
    seen, step = [], ENNDQN.training_step
    monkeypatch.setattr(
        ENNDQN, "training_step", lambda self, batch, i: seen.append(i) or step(self, batch, i)
    )
    run = fit("run", f"--env.id Toy/Walk-v0 {QUICK} --trainer.max_steps 65")
    assert seen == list(range(run.agent.learner.updates)) == list(range(65))
