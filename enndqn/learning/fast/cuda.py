"""Captures a function of tensors in a CUDA graph, which launches all its kernels in one call."""

from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from enndqn.learning.fast.compiler import Untraceable


def capture(
    function: Callable[..., list[Tensor]], example: list[Tensor], resident: int
) -> Callable[[list[Tensor]], list[Tensor]]:
    """The first `resident` arguments are the same tensors on every call. The rest are copied in."""
    state, slots = example[:resident], [tensor.clone() for tensor in example[resident:]]
    graph, stream, usual = torch.cuda.CUDAGraph(), torch.cuda.Stream(), torch.cuda.current_stream()
    stream.wait_stream(usual)
    try:
        with torch.cuda.stream(stream):
            for _ in range(3):  # Libraries set themselves up on first use, outside any capture.
                function(*(tensor.clone() for tensor in state), *slots)
        usual.wait_stream(stream)
        # Thread-local, because NCCL's watchdog thread calls CUDA during the capture.
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            results = function(*state, *slots)
    except Exception as error:  # If the network is at fault, the plain path raises it again.
        _recover(usual)
        raise Untraceable(str(error).partition("\n")[0][:100]) from error

    def run(arguments: list[Tensor]) -> list[Tensor]:
        for slot, tensor in zip(slots, arguments[resident:], strict=True):
            slot.copy_(tensor)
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
