"""Captures a function of tensors in a CUDA graph, which launches all its kernels in one call."""

from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from enndqn.learning.backends.compiler import Untraceable
from enndqn.runtime import transfer


def capture(
    function: Callable[..., list[Tensor]], example: list[Tensor], resident: int
) -> Callable[[list[Tensor]], list[Tensor]]:
    """The first `resident` arguments are the same tensors on every call. The rest are copied in."""
    state, device = example[:resident], example[0].device
    staging = transfer.packed(example[resident:])
    buffer = staging.to(device)
    staged, slots = (transfer.views(each, example[resident:]) for each in (staging, buffer))
    with torch.cuda.device(device):  # A capture records only what runs on the current one.
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(usual := torch.cuda.current_stream())
        try:
            with torch.cuda.stream(stream):
                for _ in range(3):  # Libraries set themselves up on first use, outside any capture.
                    function(*(tensor.clone() for tensor in state), *slots)
            usual.wait_stream(stream)
            # Thread-local, because NCCL's watchdog thread calls CUDA during the capture.
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                results = function(*state, *slots)
        except Exception as error:  # If the network is at fault, the plain backend raises it again.
            _recover(usual)
            raise Untraceable(str(error).partition("\n")[0][:100]) from error

    def run(arguments: list[Tensor]) -> list[Tensor]:
        for view, tensor in zip(staged, arguments[resident:], strict=True):
            view.copy_(tensor)
        with torch.cuda.device(device):
            buffer.copy_(staging)
            graph.replay()
        return results

    return run


def _recover(usual: torch.cuda.Stream) -> None:
    """A failed capture leaves its own stream current, an error pending and the generator held."""
    torch.cuda.set_stream(usual)
    with suppress(RuntimeError):
        torch.cuda.synchronize()
    with suppress(RuntimeError), torch.cuda.graph(torch.cuda.CUDAGraph()):
        torch.zeros(1, device="cuda")  # A capture that ends well lets go of the generator.
    torch.cuda.set_stream(usual)
