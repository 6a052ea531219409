"""Captures a function of tensors in a CUDA graph, which launches all its kernels in one call."""

from collections.abc import Callable

import torch
from torch import Tensor

from enndqn.learning.fast.compiler import Untraceable


def capture(
    function: Callable[..., list[Tensor]], example: list[Tensor], resident: int
) -> Callable[[list[Tensor]], list[Tensor]]:
    """The first `resident` arguments are the same tensors on every call. The rest are copied in."""
    state, slots = example[:resident], [tensor.clone() for tensor in example[resident:]]
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):
            for _ in range(3):  # Libraries set themselves up on first use, outside any capture.
                function(*(tensor.clone() for tensor in state), *slots)
        torch.cuda.current_stream().wait_stream(stream)
        # Thread-local, because NCCL's watchdog thread calls CUDA during the capture.
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            results = function(*state, *slots)
    except RuntimeError as error:
        raise Untraceable(str(error).partition("\n")[0][:100]) from error

    def run(arguments: list[Tensor]) -> list[Tensor]:
        for slot, tensor in zip(slots, arguments[resident:], strict=True):
            slot.copy_(tensor)
        graph.replay()
        return results

    return run
