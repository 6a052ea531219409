"""The tables of the paper's experiments, with the published scores beside ours."""

import pandas as pd

from benchmarks.cells import Rows, crossed, interval, number, over_seeds
from enndqn.experiments.report.data import PUBLISHED, PUBLISHED_BSUITE, in_order
from enndqn.settings import configs

# Total regret at steps 2,000, 10,000 and 50,000.
PUBLISHED_MLP_CURVE = 192, 770, PUBLISHED.bandit_regret["mlp"]


def testbed(means: pd.DataFrame) -> Rows:
    yield "Network", "Marginal KL", "Published", "Joint KL", "Published"
    for row in means.itertuples():
        marginal = f"{row.kl_marginal:.3f} ± {row.kl_marginal_error:.3f}"
        joint = f"{row.kl_joint:.2f} ± {row.kl_joint_error:.2f}"
        yield f"`{row.agent}`", marginal, row.published_kl_marginal, joint, row.published_kl_joint


def six_on_the_bandit(means: pd.DataFrame) -> Rows:
    yield "Network", "Total regret at step 10,000", "Published, at step 50,000"
    for row in means.itertuples():
        ours = f"{number(row.outcome)} ± {number(row.outcome_error)}"
        yield f"`{row.agent}`", ours, number(PUBLISHED.bandit_regret[row.agent])


def six_on_bsuite(means: pd.DataFrame) -> Rows:
    yield "Network", "Loss", "Published"
    for row in means.itertuples():
        yield f"`{row.agent}`", f"{row.loss:.2f}", f"{row.published:.2f}"


def bsuite(scores: pd.DataFrame) -> Rows:
    ours, epinet = (
        scores[scores.agent.str.startswith(name)].set_index("experiment")
        for name in ("recommended", "epinet")
    )
    published = PUBLISHED_BSUITE[PUBLISHED_BSUITE.index.isin(ours.index)]
    columns = {
        "`recommended`": ours.value,
        "Our `bsuite/epinet`": epinet.value,
        "Published epinet": published.epinet,
        "Published bootstrapped DQN": published.boot_dqn,
    }
    values, mixed = pd.DataFrame(columns, published.index), ours.commit.nunique() > 1
    yield "Experiment", "Settings", *["Commit"] * mixed, *columns
    for name, row in values.iterrows():
        yield name, ours.settings[name], *[ours.commit[name]] * mixed, *map("{:.2f}".format, row)
    yield "**Mean**", ours.settings.sum(), *[""] * mixed, *map("{:.2f}".format, values.mean())


def neural_bandit(scores: pd.DataFrame) -> Rows:
    yield "Network", "Mean", "Median", "Greatest", "Published mean"
    for name in in_order(scores.network):
        own = scores.value[(scores.network == name) & (scores.step == scores.step.max())]
        figures = own.median(), own.max(), PUBLISHED.bandit_regret[name]
        yield f"`{name}`", interval(own), *map(number, figures)


def l2(scores: pd.DataFrame) -> Rows:
    yield "`model.l2`", *map(number, sorted(scores.l2.unique()))
    for name in in_order(scores.network):
        runs = scores[scores.network == name].pivot(index="seed", columns="l2", values="value")
        own = configs.read(f"neural_bandit/{name}")["model"]["l2"]
        changes = runs.sub(runs[own], axis=0).apply(interval)
        yield f"`{name}`", *changes.where(changes.index != own, f"**{number(runs[own].mean())}**")


def temperature(scores: pd.DataFrame) -> Rows:
    heading, *rows = crossed(["temperature"], "step", over_seeds)(scores)
    yield heading[0], *(f"Step {step:,}" for step in heading[1:])
    yield from (*rows, ("published", *map(number, PUBLISHED_MLP_CURVE)))
