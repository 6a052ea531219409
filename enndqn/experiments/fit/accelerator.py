"""The accelerator that suits a run, where its user has named none."""

import logging
from collections.abc import Callable
from typing import Any

from enndqn.agent.settings import Settings
from enndqn.envs.spaces import Reading, Spaces
from enndqn.learning.flops import count_flops
from enndqn.learning.learner import Learner
from enndqn.runtime import devices
from enndqn.training.internals import is_first_rank

log = logging.getLogger(__name__)

# In an update. Below this, a core is done before a GPU has had its data and launched its kernels.
WORTH_A_GPU = 1e8
COUNTED_INPUTS = 100


def choose(
    given: Any, settings: Settings, spaces_of: Callable[[Reading], Spaces], saved_on: str | None
) -> str:
    """`given` is `trainer.devices`. `saved_on` is the kind of device of a run that resumes."""
    numbers = listed(given)
    if (gpu := devices.visible_gpu(numbers)) is None:
        return "cpu"
    if numbers or str(given) != "1":
        wanted, reason = True, "trainer.devices is given"
    elif saved_on is not None:
        wanted, reason = saved_on != "cpu", "the run was saved there"
    else:
        wanted = _is_large(settings, spaces_of(settings.reading))
        reason = f"the network is {'large' if wanted else 'small'}"
    if wanted and not devices.works(gpu):
        return "cpu"
    if is_first_rank():
        where = gpu if wanted else "the CPU"
        log.info("Running on %s, since %s. --trainer.accelerator overrides that.", where, reason)
    return gpu.type if wanted else "cpu"


def listed(given: Any) -> list[int] | None:
    """The devices' numbers, unless `trainer.devices` is only a count."""
    text = str(given)
    numbers = [each for each in text.strip("[] ").split(",") if each.strip().isdigit()]
    return [*map(int, numbers)] if "," in text or "[" in text else None


def _is_large(settings: Settings, spaces: Spaces) -> bool:
    learner = Learner(spaces, settings)
    size, steps = settings.batch_size, settings.n_steps if settings.cut_gap else 1
    # A long row of inputs is usually one-hot, and the tables that read it skip its zeros.
    tables = [learner.weights.shapes.get(name, (0, 0)) for name in learner.enn._tables]
    skipped = sum(max(rows - COUNTED_INPUTS, 0) * width for rows, width in tables)
    return (
        count_flops(learner, size, steps) * (1 - skipped / len(learner.weights.target))
        > WORTH_A_GPU
    )
