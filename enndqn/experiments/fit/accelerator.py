"""The accelerator that suits a run, where its user has named none."""

import logging
from typing import Any

from enndqn.agent.settings import Settings
from enndqn.envs.recipe import Recipe
from enndqn.envs.spaces import Spaces
from enndqn.learning.flops import count_flops
from enndqn.learning.learner import Learner
from enndqn.losses import LOSSES
from enndqn.networks import blueprint
from enndqn.runtime import devices
from enndqn.training.internals import is_first_rank

log = logging.getLogger(__name__)

# In an update. Below this, a core is done before a GPU has had its data and launched its kernels.
WORTH_A_GPU = 1e8
COUNTED_INPUTS = 100  # More are usually one-hot, and the first layer skips their zeros.


def choose(given: Any, settings: Settings, recipe: Recipe, saved_on: str | None) -> str:
    """`given` is `trainer.devices`. `saved_on` is the kind of device of a run that resumes."""
    numbers = listed(given)
    if (gpu := devices.visible_gpu(numbers)) is None:
        return "cpu"
    if numbers or str(given) != "1":
        wanted, reason = True, "trainer.devices is given"
    elif saved_on is not None:
        wanted, reason = saved_on != "cpu", "the run was saved there"
    else:
        wanted = _is_large(settings, recipe)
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


def _is_large(settings: Settings, recipe: Recipe) -> bool:
    with recipe.make() as env:
        spaces = Spaces.of(env.observation_space, env.action_space, settings.grids)
    loss = LOSSES.make(settings.loss)
    loss.settings, (inputs, outputs) = settings, loss.shape(spaces)
    if settings.torso is None and not spaces.images:
        inputs = min(inputs, COUNTED_INPUTS)
    learner = Learner(
        blueprint.build(settings, spaces, (inputs, outputs)), inputs, loss, settings, 0
    )
    steps = settings.n_steps if settings.cut_gap else 1
    return count_flops(learner, settings.batch_size, steps) > WORTH_A_GPU
