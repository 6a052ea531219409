"""Which sections a report has, given the runs under its folder."""

import shutil
import warnings
from collections.abc import Iterator
from pathlib import Path

import matplotlib.style
import pandas as pd

from enndqn.envs.bsuite_rules import DEEP_SEAS
from enndqn.experiments.report import bandit, curves, predictions, ranking, scores, suite
from enndqn.experiments.report.data import find_runs
from enndqn.experiments.report.page import write_page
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
OURS = ("figure[1-8]_*", "deep_sea.*", "curves_*", "ranking*.csv")
LISTED = [
    *("agent", "env", "variant", *predictions.PROBLEM, "seed", "finished", "episodes", "updates"),
    *("final_return", "total_regret", "solved_episode", *predictions.KINDS, "seconds"),
]


def report(root: Path) -> Path:
    runs, notices = find_runs(root)
    folder = root / "report"
    # Only what an earlier report wrote, which might otherwise outlive the runs behind it.
    for stale in (path for pattern in OURS for path in list(folder.glob(pattern))):
        stale.unlink()
    shutil.rmtree(folder / "bsuite", ignore_errors=True)
    if unfinished := int((~runs.finished).sum()):
        notices.append(f"{unfinished} of the {len(runs)} runs are unfinished.")
    # Importing bsuite's scorers sets a style of its own, in which hollow markers vanish.
    with (
        matplotlib.style.context("default"),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore", RuntimeWarning)  # the spread of a single seed
        sections = sorted(filter(None, _figures(runs, folder)), key=_place)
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
        return write_page(folder, root.resolve().name, sections, notices, paper)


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


def _figures(runs: pd.DataFrame, folder: Path) -> Iterator[Section | None]:
    testbed, bandits, on_bsuite = (
        runs[runs.kind == kind] for kind in ("testbed", "bandit", "bsuite")
    )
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
        on_bsuite = scores.with_logs(on_bsuite)
        scores.write_for_bsuite(on_bsuite, folder / "bsuite")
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
