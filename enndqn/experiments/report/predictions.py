"""Figures 2, 4 and 6: the Testbed, and how its scores relate to decisions."""

from collections.abc import Iterator

import pandas as pd

from enndqn.experiments.report.data import PUBLISHED, in_order, over_seeds, shared_by_all
from enndqn.experiments.report.section import (
    Section,
    add_legend,
    canvas,
    colours,
    correlation,
    mark_published,
)

PROBLEM = ["input_dim", "data_ratio", "temperature"]
KINDS = {"kl_marginal": "Marginal KL (τ = 1)", "kl_joint": "Joint KL (τ = 10)"}
PUBLISHED_CORRELATIONS = {  # with their 5th and 95th percentiles
    "bandit_regret": {"kl_marginal": "-0.01 (-0.23, 0.21)", "kl_joint": "0.73 (0.65, 0.81)"},
    "bsuite_loss": {"kl_marginal": "0.08 (-0.09, 0.29)", "kl_joint": "0.86 (0.80, 0.91)"},
}
PUBLISHED_EXTENT = {"bandit_regret": "at step 50,000", "bsuite_loss": "over the whole suite"}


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
        mark_published(axes, table.index, table[f"published_{kind}"])
        axes.set(title=label, xticks=[])
    add_legend(figure, table.index)
    coverage = (
        f"At least {table.fewest_problems_of_36.min()} problem(s) a seed, of the grid's 36, and "
        f"{table.seeds.min()} seed(s). The published means are over the paper's whole grid."
    )
    return Section(
        "figure2_testbed", "Figure 2: marginal and joint predictions", coverage, table, figure
    )


def correlation_sections(
    name: str, title: str, kl: pd.DataFrame, outcomes: pd.DataFrame, published: str, label: str
) -> Iterator[Section]:
    """How agents' mean KLs go with their mean outcomes, and a table of those means.

    Single runs of an agent differ far more than agents do, which would hide the relation.

    Args:
        outcomes: [agents, problems].
        published: The outcome's column among the paper's figures.
    """
    agents = in_order(set(kl.agent) & set(outcomes.index))
    if len(agents) < 3:
        return
    outcomes, theirs, rows = outcomes.loc[agents], PUBLISHED.reindex(agents), {}
    means = pd.DataFrame({"outcome": outcomes.mean(axis=1), "outcome_error": outcomes.sem(axis=1)})
    figure, panels = canvas(2, width=10)
    panels[0].set_ylabel(f"{label}\n(published: {PUBLISHED_EXTENT[published]})")
    colour = [colours(agents)[agent] for agent in agents]
    for axes, (kind, kind_label) in zip(panels, KINDS.items(), strict=True):
        scores = kl.pivot(index="agent", columns="seed", values=kind).loc[agents]
        means[kind], (r, low, high) = scores.mean(axis=1), correlation(scores, outcomes)
        rows[kind] = {"correlation": r, "5th_percentile": low, "95th_percentile": high} | {
            "published": PUBLISHED_CORRELATIONS[published][kind],
            "of_published_means": theirs[kind].corr(theirs[published]),
        }
        axes.errorbar(means[kind], means.outcome, means.outcome_error, fmt="none", color="0.6")
        axes.scatter(means[kind], means.outcome, c=colour, zorder=3)
        for x, y, shade in zip(theirs[kind], theirs[published], colour, strict=True):
            mark_published(axes, x, y, shade)
        axes.set(xlabel=kind_label, title=f"correlation {r:.2f} ({low:.2f}, {high:.2f})")
        axes.locator_params(axis="x", nbins=5)
    add_legend(figure, agents)
    table = pd.DataFrame(rows.values(), pd.Index(rows, name="prediction"))
    coverage = (
        f"{len(agents)} agents' mean {label}. The percentiles are of a bootstrap over those and "
        "the Testbed's seeds. The published figures are of the paper's whole protocol."
    )
    yield Section(f"{name}_correlation", title, coverage, table, figure)
    yield Section(f"{name}_means", "The means behind it", f"`outcome` is the {label}.", means)
