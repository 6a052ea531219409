"""Compiles a function of tensors to a shared library, once for each machine.

`torch.compile` would pay for guards and Python wrappers on every call, which for networks this
small cost as much as the arithmetic. AOTInductor's library is called directly.
"""

import hashlib
import logging
import os
import platform
import shutil
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from filelock import FileLock
from torch import Tensor
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx

import enndqn
from enndqn.errors import UserError
from enndqn.runtime.cpu import instruction_set
from enndqn.storage.folders import writable_cache

log = logging.getLogger(__name__)

_PACKAGE = Path(enndqn.__file__).parent
_PRODUCTS = [torch.ops.aten.mm.default, torch.ops.aten.bmm.default]
_OPTIONS = {
    "cpp.threads": 1,  # threads would make the order of sums, and so a run, irreproducible
    "pattern_matcher": False,  # slow to start, and it has no pattern for these graphs
    "use_joint_graph_passes": False,
}


class Untraceable(Exception):
    """The function is not a fixed graph, as when it branches on a tensor's value."""


def has_compiler() -> bool:
    default = {"Darwin": "clang++", "Windows": "cl"}.get(platform.system(), "g++")
    return shutil.which(os.environ.get("CXX", default)) is not None


def compile_for_cpu(
    function: Callable[..., list[Tensor]], example: list[Tensor], identity: str | None
) -> Callable[[list[Tensor]], list[Tensor]]:
    """`identity` lets a cached library be found without tracing, which takes seconds."""
    graph = None if identity else _trace(function, example)
    constants = [] if graph is None else [each.tolist() for each in graph.buffers()]
    key = (
        identity if graph is None else graph.code,
        constants,
        [(tensor.shape, tensor.dtype) for tensor in example],
        _source_digest(),
        torch.__version__,
        instruction_set(),
    )
    name = hashlib.sha256(repr(key).encode()).hexdigest()[:32]
    library = writable_cache("graphs") / f"{name}.{'pyd' if os.name == 'nt' else 'so'}"
    seal = library.with_suffix(".sha256")  # Opening a damaged library would crash the process.
    with FileLock(library.with_suffix(".lock")):  # one process compiles, and the others wait
        if not (library.exists() and seal.exists() and seal.read_bytes() == _digest(library)):
            graph = graph or _trace(function, example)
            log.info("Compiling a graph, once for this network and shape (up to a minute).")
            _build(graph, example, library)
            seal.write_bytes(_digest(library))
    return _open(library)


def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def _open(library: Path) -> Callable[[list[Tensor]], list[Tensor]]:
    return torch._C._aoti.AOTIModelContainerRunnerCpu(str(library), 1).run


def _trace(function: Callable[..., list[Tensor]], example: list[Tensor]) -> GraphModule:
    try:
        return make_fx(function, dict.fromkeys(_PRODUCTS, _widen), tracing_mode="fake")(*example)
    except Exception as error:  # If the network is at fault, the plain path raises it again.
        raise Untraceable(str(error).partition("\n")[0][:100]) from error


def _widen(left: Tensor, right: Tensor) -> Tensor:
    """Transposes a product with few columns, as a last layer has: MKL is much faster that way."""
    if right.shape[-1] > 16 or left.shape[-2] <= right.shape[-1]:
        return NotImplemented
    product = torch.mm if left.ndim == 2 else torch.bmm
    return product(right.mT.contiguous(), left.mT).mT.contiguous()


def _build(graph: GraphModule, example: list[Tensor], library: Path) -> None:
    from torch._inductor import aot_compile

    with TemporaryDirectory(dir=library.parent) as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        built = Path(scratch, library.name)
        options = _OPTIONS | {"aot_inductor.output_path": str(built)}
        try:
            aot_compile(graph, tuple(example), options=options)
        except RuntimeError as error:
            cause = str(error).strip().partition("\n")[0][:200]
            raise UserError(
                f"Compiling the update failed ({cause}). It needs a working C++ compiler and "
                "Python's headers. Or add --model.compile false."
            ) from error
        built.replace(library)


@cache
def _source_digest() -> str:
    """Changes whenever any of this package's code does."""
    files = sorted(_PACKAGE.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
