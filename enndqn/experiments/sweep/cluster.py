"""Workers on a Ray cluster."""

import logging
import math
import socket
from collections.abc import Generator

from enndqn.errors import UserError
from enndqn.experiments.sweep.job import run_job
from enndqn.experiments.sweep.plan import Job


def gpu_slots(nodes: list[dict[str, float]], at_once: int | None) -> tuple[int, float]:
    """How many jobs fit on the nodes that have GPUs, and the part of a GPU that each asks for."""
    with_gpus = [each for each in nodes if each.get("GPU") and each.get("CPU")]
    if not with_gpus:
        return 0, 0
    cpus, gpus = (sum(each[kind] for each in with_gpus) for kind in ("CPU", "GPU"))
    crowding = max(each["CPU"] / each["GPU"] for each in with_gpus)
    sharing = math.ceil(min(crowding, (at_once or math.inf) / gpus))
    return int(min(cpus, sharing * gpus)), math.floor(1e4 / sharing) / 1e4  # Ray's precision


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
    on_cpu, waiting = ray.remote(num_cpus=1)(run_job), jobs[::-1]
    on_gpu = ray.remote(num_cpus=1, max_calls=1)(run_job)  # A worker would keep its first GPU.
    running: dict[ray.ObjectRef, Job] = {}
    with_gpu: set[ray.ObjectRef] = set()
    try:
        while waiting or running:
            nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
            slots, share = gpu_slots(nodes, at_once)
            # A job waits here until it is known whether a GPU or only a CPU comes free.
            most = at_once or (sum(node.get("CPU", 0) for node in nodes) if slots else len(jobs))
            while waiting and len(running) < most:
                job = waiting.pop()
                if job.takes_any_gpu and (len(with_gpu) < slots or job.needs_gpu):
                    with_gpu.add(task := on_gpu.options(num_gpus=share).remote(job))
                else:
                    task = on_cpu.remote(job)
                running[task] = job
            (ready,), _ = ray.wait(list(running))
            try:
                failure = ray.get(ready)
            except ray.exceptions.RayError as error:
                failure = str(error)
            with_gpu.discard(ready)
            yield running.pop(ready), failure
    finally:
        ray.shutdown()
