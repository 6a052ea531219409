"""Which GPU a run could have, when its user has named no accelerator."""

import logging
import os

import torch

log = logging.getLogger(__name__)


def visible_gpu(numbers: list[int] | None) -> torch.device | None:
    """This process's, among the GPUs with these numbers or else among all."""
    if torch.cuda.is_available():
        numbers = numbers or list(range(torch.cuda.device_count()))
        return torch.device("cuda", numbers[int(os.environ.get("LOCAL_RANK", 0)) % len(numbers)])
    return torch.device("mps") if torch.backends.mps.is_available() else None


def works(device: torch.device) -> bool:
    """A GPU can be visible and yet too old, full, or held by another process."""
    try:
        _exercise(device)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200]
        log.warning("The %s device cannot be used (%s), so this runs on the CPU.", device, cause)
        return False
    return True


def _exercise(device: torch.device) -> None:
    x = torch.ones(2, 2, device=device, requires_grad=True)
    (x @ x).relu().sum().backward()
    x.sum().item()
