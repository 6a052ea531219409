"""Figures 2, 4 and 6: the Testbed, and how its scores relate to decisions."""

import numpy as np
import pandas as pd

from enndqn.experiments.report.data import PUBLISHED, in_order, over_seeds, shared_by_all
from enndqn.experiments.report.section import Section, add_legend, canvas, colours, correlation

PROBLEM = ["input_dim", "data_ratio", "temperature"]
KINDS = {"kl_marginal": "Marginal KL (τ = 1)", "kl_joint": "Joint KL (τ = 10)"}


def kl_by_seed(runs: pd.DataFrame) -> pd.DataFrame:
    """Mean KLs for each agent and seed, over the problems that all agents have if there are any."""
    shared = shared_by_all(runs, [*PROBLEM, "seed"])
    groups = (runs if shared.empty else shared).groupby(["agent", "seed"])
    return groups[list(KINDS)].mean().assign(problems=groups.size()).reset_index()


def testbed_section(per_seed: pd.DataFrame) -> Section:
    table = pd.concat([over_seeds(per_seed, kind) for kind in KINDS], axis=1)
    table = table.join(PUBLISHED[list(KINDS)].add_prefix("published_"))
    table["seeds"] = per_seed.groupby("agent").size()
    table["fewest_problems_of_36"] = per_seed.groupby("agent").problems.min()
    figure, panels = canvas(2, width=10)
    colour = [colours(table.index)[agent] for agent in table.index]
    for axes, (kind, label) in zip(panels, KINDS.items(), strict=True):
        axes.bar(table.index, table[kind], yerr=table[f"{kind}_error"], color=colour, capsize=3)
        axes.plot(table.index, table[f"published_{kind}"], "kD", fillstyle="none")
        axes.set(title=label, xticks=[])
    add_legend(figure, table.index, published=True)
    coverage = (
        f"At least {table.fewest_problems_of_36.min()} problem(s) a seed, of the grid's 36, and "
        f"{table.seeds.min()} seed(s). The published means are over the paper's whole grid."
    )
    return Section(
        "figure2_testbed", "Figure 2: marginal and joint predictions", coverage, table, figure
    )


def correlation_section(
    name: str,
    title: str,
    kl: pd.DataFrame,
    outcomes: pd.DataFrame,
    label: str,
    published: list[str],
) -> Section | None:
    """`outcomes` has `agent` and `outcome`. An agent's runs take its Testbed seeds in turn."""
    agents = in_order(set(kl.agent) & set(outcomes.agent))
    if len(agents) < 3:
        return None
    paired = []
    for agent in agents:
        own, ys = kl[kl.agent == agent], outcomes[outcomes.agent == agent].outcome.to_numpy()
        paired.append(own.iloc[np.arange(len(ys)) % len(own)].assign(outcome=ys))
    points, rows = pd.concat(paired), {}
    figure, panels = canvas(2, width=10, ylabel=label)
    for axes, (kind, kind_label) in zip(panels, KINDS.items(), strict=True):
        r, low, high = rows[kind] = correlation(points[kind].to_numpy(), points.outcome.to_numpy())
        axes.scatter(
            points[kind], points.outcome, c=list(points.agent.map(colours(agents))), alpha=0.8
        )
        axes.set(xlabel=kind_label, title=f"correlation {r:.2f} ({low:.2f}, {high:.2f})")
        axes.locator_params(axis="x", nbins=5)
    add_legend(figure, agents)
    table = pd.DataFrame(rows, index=["correlation", "5th_percentile", "95th_percentile"]).T
    # Runs of one agent can differ far more than agents do, which hides a relation between means.
    means = points.groupby("agent")[[*KINDS, "outcome"]].mean()
    table = table.rename_axis("prediction").assign(
        published=published, of_agents_means=means[list(KINDS)].corrwith(means.outcome)
    )
    coverage = (
        f"{len(points)} point(s) from {len(agents)} agents; percentiles of a bootstrap over points."
    )
    return Section(name, title, coverage, table, figure)
