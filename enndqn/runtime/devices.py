"""Which accelerator a run gets when its user has named none."""

import logging
import os

import torch

log = logging.getLogger(__name__)


def working_accelerator() -> str:
    """A GPU can be visible and yet too old, full, or held by another process."""
    if torch.cuda.is_available():
        rank = int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count()
        device = torch.device("cuda", rank)
    elif torch.backends.mps.is_available():
        device = torch.device("mps")
    else:
        return "cpu"
    try:
        _exercise(device)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200]
        log.warning("The %s device cannot be used (%s), so this runs on the CPU.", device, cause)
        return "cpu"
    return device.type


def _exercise(device: torch.device) -> None:
    x = torch.ones(2, 2, device=device, requires_grad=True)
    (x @ x).relu().sum().backward()
    x.sum().item()
