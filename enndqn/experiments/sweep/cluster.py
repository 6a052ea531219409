"""Workers on a Ray cluster."""

import logging
import math
import socket
from collections.abc import Generator

from enndqn.errors import UserError
from enndqn.experiments.sweep.job import run_job
from enndqn.experiments.sweep.plan import Job


def gpu_share(resources: dict[str, float], at_once: int | None) -> float:
    """The part of a GPU that a job asks for, so that Ray deals the jobs out over all of them."""
    if not (gpus := resources.get("GPU", 0)):
        return 0
    jobs = min(at_once or math.inf, resources.get("CPU", 1))
    return math.floor(1e4 / math.ceil(jobs / gpus)) / 1e4  # Ray counts in ten-thousandths.


def run_on_ray(
    jobs: list[Job], address: str, at_once: int | None
) -> Generator[tuple[Job, str | None], None, None]:
    """Yields each job as it ends. Ray retries one whose node dies, and it then resumes."""
    try:
        import ray
    except ImportError as error:
        raise UserError("--ray_address needs the ray extra: pip install '.[ray]'.") from error
    try:
        host, _, port = address.rpartition("/")[2].rpartition(":")
        if host:  # Ray itself would keep trying for many minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address, logging_level=logging.ERROR)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot reach a Ray cluster at {address}: {error}") from error
    task, waiting = ray.remote(num_cpus=1)(run_job), jobs[::-1]
    share = gpu_share(ray.cluster_resources(), at_once)
    running: dict[ray.ObjectRef, Job] = {}
    try:
        while waiting or running:
            while waiting and len(running) < (at_once or len(jobs)):
                job = waiting.pop()
                running[task.options(num_gpus=share * job.takes_any_gpu).remote(job)] = job
            (ready,), _ = ray.wait(list(running))
            try:
                failure = ray.get(ready)
            except ray.exceptions.RayError as error:
                failure = str(error)
            yield running.pop(ready), failure
    finally:
        ray.shutdown()
