"""Runs one job, in whichever process it lands."""

import logging
import os
import sys
import traceback

from enndqn.errors import UserError
from enndqn.experiments.sweep.plan import Job
from enndqn.runtime.console import quieten
from enndqn.storage.runs import RunFolder

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


def run_job(job: Job) -> str | None:
    """Start the run, or continue it. Returns what went wrong, if anything did."""
    # Imported here, so that only workers pay for torch, and each of them only once.
    from enndqn.experiments.fit.run import fit
    from enndqn.experiments.testbed.run import testbed

    quieten()
    logging.getLogger("enndqn").setLevel(logging.WARNING)
    if job.working_folder.is_dir():  # for the user's own modules and relative paths
        os.chdir(job.working_folder)
        if str(job.working_folder) not in sys.path:
            sys.path.append(str(job.working_folder))
    folder = RunFolder(job.folder)
    try:
        if folder.holds_run:
            job.check_same_run()
        else:
            folder.write_job(job.record())
        if job.command == "testbed":
            testbed([*job.flags, f"--out={job.folder}"], redo_unfinished=True)
        else:
            placing = [f"--trainer.default_root_dir={job.folder}", "--ckpt_path=last"]
            run = fit(["--trainer.enable_progress_bar=false", *job.flags, *placing])
            if not run.ending.finished(run.trainer):
                return "Stopped before its end."
        folder.write_job(job.record())  # only now does a longer limit count as reached
    except (UserError, OSError) as error:
        return str(error)
    except Exception:
        return traceback.format_exc()
    return None
