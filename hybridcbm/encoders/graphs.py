"""Torch modules as ONNX graphs."""

import logging
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import TypeVar

import torch
from loky import get_reusable_executor
from torch import Tensor, nn

from hybridcbm.encoders.base import exclusive_use
from hybridcbm.errors import HybridCBMError

Module = TypeVar("Module", bound=nn.Module)
_OPSET = 20


def own_copy(module: Module) -> Module:
    """A copy on the CPU, which can be changed while other threads use the original."""
    with exclusive_use(next(module.parameters()).device):
        return deepcopy(module).cpu().eval()


def traced(module: nn.Module, takes: Mapping[str, Tensor], gives: Sequence[str]) -> bytes:
    """A graph for batches of any size, from a module on the CPU and one row of each input.

    While torch's exporter works, it patches `nn.Module` and switches kernels off for the whole
    process, which changes other threads' results. So it runs in a process of its own.
    """
    from onnx.checker import MAXIMUM_PROTOBUF

    if sum(each.nbytes for each in module.state_dict().values()) >= MAXIMUM_PROTOBUF:
        raise HybridCBMError("it is larger than the 2 GB that an ONNX file holds")
    # Unlike the standard library's, this process does not run the user's script a second time.
    exporter = get_reusable_executor(max_workers=1)
    # A batch of one would be taken as fixed.
    batches = {name: torch.stack([row, row]) for name, row in takes.items()}
    return exporter.submit(_export, module, batches, gives).result()


def _export(module: nn.Module, batches: Mapping[str, Tensor], gives: Sequence[str]) -> bytes:
    from onnx_ir.passes import common as passes
    from onnxscript import optimizer

    program = torch.onnx.export(
        module.eval(),
        tuple(batches.values()),
        input_names=list(batches),
        output_names=list(gives),
        dynamic_shapes=({0: "pictures"}, *[{0: torch.export.Dim.DYNAMIC}] * (len(batches) - 1)),
        opset_version=_OPSET,
        optimize=False,
        verbose=False,
    )
    assert program is not None
    # Torch's full optimisation is slow, and the runtime does the rest when it loads the graph.
    logging.getLogger("onnxscript").setLevel(logging.ERROR)  # It lists what it does not fold.
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    # The runtime shares the work of equal operators only if their constants are shared.
    passes.DeduplicateHashedInitializersPass()(program.model)
    # An inner value may have the name of an output, such as "embedding".
    passes.NameFixPass()(program.model)
    # The metadata holds the paths of the user's files.
    passes.ClearMetadataAndDocStringPass()(program.model)
    return program.model_proto.SerializeToString()
