"""Torch modules as ONNX graphs."""

import logging
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, TypeVar

import numpy as np
import torch
from loky import get_reusable_executor
from torch import Tensor, nn

from hybridcbm.encoders.base import exclusive_use
from hybridcbm.errors import HybridCBMError, first_line

Module = TypeVar("Module", bound=nn.Module)
_OPSET, _LARGE_WEIGHTS = 20, 100_000


def own_copy(module: Module) -> Module:
    """A copy on the CPU, which can be changed while other threads use the original."""
    with exclusive_use(next(module.parameters()).device):
        return deepcopy(module).cpu().eval()


def traced(
    module: nn.Module, takes: Mapping[str, Tensor], gives: Sequence[str], compact: bool = False
) -> bytes:
    """A graph for batches of any size, from a module on the CPU and one row of each input.

    A `compact` one keeps its large weights in 16 bits, and restores them when it is loaded.

    While torch's exporter works, it patches `nn.Module` and switches kernels off for the whole
    process, which changes other threads' results. So it runs in a process of its own.
    """
    from onnx.checker import MAXIMUM_PROTOBUF

    if sum(each.nbytes for each in module.state_dict().values()) >= MAXIMUM_PROTOBUF:
        raise HybridCBMError("The encoder is larger than the 2 GB that an ONNX file holds.")
    # Unlike the standard library's, this process does not run the user's script a second time.
    exporter = get_reusable_executor(max_workers=1)
    # A batch of one would be taken as fixed.
    batches = {name: torch.stack([row, row]) for name, row in takes.items()}
    try:
        return exporter.submit(_export, module, batches, gives, compact).result()
    except Exception as error:  # The exporter raises all manner of things.
        raise HybridCBMError(f"ONNX cannot hold this model: {first_line(error)}.") from error


def _export(
    module: nn.Module, batches: Mapping[str, Tensor], gives: Sequence[str], compact: bool
) -> bytes:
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
    if compact:
        _keep_weights_in_16_bits(program.model.graph)
    # An inner value may have the name of an output, such as "embedding".
    passes.NameFixPass()(program.model)
    # The metadata holds the paths of the user's files.
    passes.ClearMetadataAndDocStringPass()(program.model)
    return program.model_proto.SerializeToString()


def _keep_weights_in_16_bits(graph: Any) -> None:
    """Integers with a step for each row, which lose several times less than float16 would."""
    import onnx_ir as ir

    for name, value in list(graph.initializers.items()):
        weights = value.const_value.numpy()
        if weights.dtype != np.float32 or weights.size < _LARGE_WEIGHTS:
            continue
        steps = np.abs(weights).max(-1, keepdims=True).clip(min=1e-12) / np.iinfo(np.int16).max
        parts = {"levels": (weights / steps).round().astype(np.int16), "steps": steps}
        levels, scale = (ir.val(f"{name}.{k}", const_value=ir.tensor(v)) for k, v in parts.items())
        cast = ir.node("Cast", [levels], {"to": ir.DataType.FLOAT})
        product = ir.node("Mul", [cast.outputs[0], scale])
        graph.insert_before(graph[0], [cast, product])
        value.replace_all_uses_with(product.outputs[0])
        del graph.initializers[name]
        graph.register_initializer(levels)
        graph.register_initializer(scale)
