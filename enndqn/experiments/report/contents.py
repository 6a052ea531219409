"""Which sections a report has, given the runs under its folder."""

import logging
import warnings
from collections.abc import Iterator
from pathlib import Path

import matplotlib.style
import pandas as pd

from enndqn.envs.bsuite_rules import DEEP_SEAS
from enndqn.experiments.report import bandit, curves, predictions, ranking, scores, seeds, suite
from enndqn.experiments.report.data import find_runs
from enndqn.experiments.report.output import publish
from enndqn.experiments.report.page import render
from enndqn.experiments.report.section import Section

FIGURES = {
    "figure1": "neural bandit runs",
    "figure2": "Testbed runs",
    "figure3": "neural bandit runs",
    "figure4": "Testbed and neural bandit runs of three agents",
    "figure5": "bsuite ids that all agents ran",
    "figure6": "Testbed and bsuite runs of three agents",
    "figure7": "bsuite runs",
    "figure8": "bsuite runs",
}
LISTED = [
    *("agent", "env", "variant", *predictions.PROBLEM, "seed", "finished", "episodes", "updates"),
    *("final_return", "total_regret", "solved_episode", *predictions.KINDS, "seconds"),
]


def report(root: Path) -> Path:
    runs, notices = find_runs(root)
    runs, repeats = seeds.without_repeats(runs)
    notices += repeats
    if unfinished := int((~runs.finished).sum()):
        notices.append(f"{unfinished} of the {len(runs)} runs are unfinished.")
    # Importing bsuite's scorers sets a style of its own, in which hollow markers vanish.
    with (
        matplotlib.style.context("default"),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore", RuntimeWarning)  # the spread of a single seed
        # The paper's figures choose among runs of different lengths by themselves.
        any_length, runs = seeds.told_apart(runs, seeds.LIMITS), seeds.told_apart(runs)
        on_bsuite = scores.with_logs(any_length[any_length.kind == "bsuite"])
        sections = sorted(filter(None, _figures(any_length, on_bsuite)), key=_place)
        drawn = {section.name.partition("_")[0] for section in sections}
        paper = bool(sections)
        if paper and (
            missing := [
                f"Figure {name[-1]} needs {need}"
                for name, need in FIGURES.items()
                if name not in drawn
            ]
        ):
            notices.append(f"Not drawn: {'; '.join(missing)}.")
        sections = [*_on_returns(runs), *sections]
        listing = runs.reindex(columns=LISTED).dropna(axis=1, how="all").set_index("agent")
        sections.append(Section("runs", "Every run", f"{len(runs):,} run(s).", listing))
        contents = scores.files_for_bsuite(on_bsuite) if len(on_bsuite) else {}
        contents |= render(root.resolve().name, sections, notices, paper)
    for line in publish(root / "report", contents):
        logging.getLogger(__name__).warning(line)
    return root / "report/index.html"


def _on_returns(runs: pd.DataFrame) -> Iterator[Section]:
    if "final_return" not in runs or (runs := ranking.with_returns(runs)).empty:
        return
    yield ranking.ranking_section(runs)
    yield from filter(None, [ranking.overall_section(runs)])
    yield from curves.curve_sections(runs)
    if len(runs) == 1:
        yield from filter(None, [curves.diagnostics_section(runs.folder.iloc[0])])


def _place(section: Section) -> tuple[bool, str]:
    """A figure's tables follow it."""
    return not section.name.startswith("figure"), section.name.partition("_")[0]


def _figures(runs: pd.DataFrame, on_bsuite: pd.DataFrame) -> Iterator[Section | None]:
    testbed, bandits = (runs[runs.kind == kind] for kind in ("testbed", "bandit"))
    kl = pd.DataFrame(columns=["agent"])
    if len(testbed):
        kl = predictions.kl_by_seed(testbed)
        yield predictions.testbed_section(kl)

    alike, coverage = bandit.comparable(bandits) if len(bandits) else (bandits, "")
    if len(alike):
        yield bandit.regret_section(alike, coverage)
        yield bandit.through_time_section(alike, coverage)
        regret, step = bandit.shared(bandits, alike.variant.iloc[0])
        yield from predictions.correlation_sections(
            *("figure4_bandit", "Figure 4: prediction quality and bandit regret", kl, regret),
            *("bandit_regret", f"regret at step {step:,}, over {regret.shape[1]} problem(s)"),
        )

    if len(on_bsuite):
        if len(scored := scores.score(on_bsuite)):
            table = suite.by_experiment(scored)
            yield suite.radar_section(table)
            yield suite.bars_section(table)
            yield suite.means_section(scored)
        if len(deep_seas := on_bsuite[on_bsuite.experiment.isin(DEEP_SEAS)]):
            yield suite.deep_sea_section(deep_seas)
        if len(common := suite.common_scores(on_bsuite)):
            yield suite.loss_section(common)
            loss = 1 - common.pivot_table("score", "agent", "experiment")
            yield from predictions.correlation_sections(
                *("figure6_bsuite", "Figure 6: prediction quality and bsuite loss", kl, loss),
                *("bsuite_loss", f"bsuite loss, over {loss.shape[1]} experiment(s)"),
            )
