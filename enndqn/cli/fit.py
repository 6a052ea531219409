"""The `fit` command."""

import signal
from contextlib import suppress

from enndqn.experiments.fit.run import Run, exit_with, fit, how_to_resume


def _closing_summary(run: Run) -> str:
    summary, tally = run.folder.read_summary(), run.collector.tally
    cause = f" by {signal.Signals(run.ending.signal).name}" if run.ending.signal else ""
    lines = [
        f"{'Finished' if summary['finished'] else 'Stopped' + cause}: {summary['agent']} on "
        f"{summary['env']}, {summary['episodes']:,} episodes and {summary['updates']:,} updates in "
        f"{summary['seconds']:,.0f} s ({run.agent.learner.backend.name})."
    ]
    if tally.episodes:
        regret = "" if tally.total_regret is None else f" Total regret: {tally.total_regret:,.1f}."
        count = len(tally.recent_returns)
        lines.append(
            f"Mean return of the last {count} episode(s): {tally.recent_return:.4g}.{regret}"
        )
    if summary["returns_from"] == "evaluation":
        final, best = summary["final_return"], summary["best_return"]
        lines.append(f"Return in the last evaluation: {final:.4g}. In the best: {best:.4g}.")
    if tally.is_deep_sea:
        solved = tally.solved_episode
        lines.append(f"DeepSea solved at episode {solved:,}." if solved else "DeepSea not solved.")
    lines.append(f"Results are in {run.folder.path}, starting with summary.json and episodes.csv.")
    return "\n".join(lines if summary["finished"] else [*lines, how_to_resume(run.folder)])


def main(arguments: list[str]) -> None:
    run = fit(arguments)
    if run.trainer.is_global_zero:
        with suppress(OSError):  # After SIGHUP there may be no terminal.
            print(_closing_summary(run), flush=True)
    if run.ending.signal:
        exit_with(run, 128 + run.ending.signal)
