"""Torch modules as ONNX graphs, with their weights in 32, 16 or 8 bits."""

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


def cpu_copy(module: Module) -> Module:
    """A copy on the CPU, which can be changed while other threads use the original."""
    with exclusive_use(next(module.parameters()).device):
        return deepcopy(module).cpu().eval()


def trace_to_onnx(
    module: nn.Module, takes: Mapping[str, Tensor], gives: Sequence[str], compact: bool = False
) -> bytes:
    """A graph for batches of any size, from a module on the CPU and one row of each input.

    A `compact` one keeps its large weights in 16 bits, and restores them when it is loaded.

    While torch's exporter works, it patches `nn.Module` and switches kernels off for the whole
    process, which changes other threads' results. So it runs in a process of its own.
    """
    from onnx.checker import MAXIMUM_PROTOBUF

    if sum(values.nbytes for values in module.state_dict().values()) >= MAXIMUM_PROTOBUF:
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

    shapes = torch.export.ShapesCollection()
    for number, batch in enumerate(batches.values()):
        shapes[batch] = {0: torch.export.Dim.DYNAMIC if number else "pictures"}
    program = torch.onnx.export(
        module.eval(),
        tuple(batches.values()),
        input_names=list(batches),
        output_names=list(gives),
        dynamic_shapes=shapes.dynamic_shapes(module, tuple(batches.values())),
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
    """Store integers with a step for each row, which lose several times less than float16 would."""
    import onnx_ir as ir

    for name, value in list(graph.initializers.items()):
        weights = value.const_value.numpy()
        if weights.dtype != np.float32 or weights.size < _LARGE_WEIGHTS:
            continue
        largest = np.abs(weights).max(tuple(range(1, weights.ndim)), keepdims=True)
        steps = largest.clip(min=1e-12) / np.iinfo(np.int16).max
        parts = {"levels": (weights / steps).round().astype(np.int16), "steps": steps}
        levels, scale = (ir.val(f"{name}.{k}", const_value=ir.tensor(v)) for k, v in parts.items())
        cast = ir.node("Cast", [levels], {"to": ir.DataType.FLOAT})
        product = ir.node("Mul", [cast.outputs[0], scale])
        graph.insert_before(graph[0], [cast, product])
        value.replace_all_uses_with(product.outputs[0])
        del graph.initializers[name]
        graph.register_initializer(levels)
        graph.register_initializer(scale)


# Linear layers in 8-bit integers. A few channels and a few tokens are far larger than the rest, and
# one scale for all would lose the others. So half of each channel's size moves into the weights (as
# in SmoothQuant), and each token gets a scale of its own. No result then depends on its batch.


# With larger weights, sums overflow on x86 processors that lack VNNI.
_WEIGHT_LEVELS = 64
# Later layers magnify the errors of the first ones, which thus stay as they are.
_EXACT_SHARE = 1 / 12
TOP_LEVEL = torch.iinfo(torch.int8).max


def quantise(tower: nn.Module, pixels: Tensor) -> None:
    """Replace the layers that work on every patch. `pixels` show how large their channels get."""
    sizes: dict[nn.Linear, Tensor] = {}

    def measure(layer: nn.Linear, inputs: tuple[Tensor, ...]) -> None:
        if inputs[0].ndim == 3 and len(inputs[0][0]) > 1:
            sizes[layer] = inputs[0].abs().amax((0, 1))

    names = {layer: name for name, layer in tower.named_modules() if type(layer) is nn.Linear}
    hooks = [layer.register_forward_pre_hook(measure) for layer in names]
    with torch.no_grad():
        tower(pixels)
    for hook in hooks:
        hook.remove()
    for layer in list(sizes)[round(_EXACT_SHARE * len(sizes)) :]:
        tower.set_submodule(names[layer], _Linear(layer, sizes[layer]))


class _Linear(nn.Module):
    """It gives ONNX operators, so it computes nothing outside the exporter."""

    def __init__(self, layer: nn.Linear, sizes: Tensor) -> None:
        super().__init__()
        moved = (sizes / sizes.mean()).clamp(min=0.01).sqrt()
        weights = (layer.weight * moved).T
        steps = weights.abs().amax(0).clamp(min=1e-12) / _WEIGHT_LEVELS
        self.shrink = nn.Buffer(1 / moved)
        self.levels = nn.Buffer((weights / steps).round().to(torch.int8).contiguous())
        self.steps = nn.Buffer(steps)
        self.one = nn.Buffer(torch.tensor(1.0))
        # Tokens are unsigned bytes about the middle level, as the quickest kernels want them.
        self.zero = nn.Buffer(torch.tensor(TOP_LEVEL + 1, dtype=torch.uint8))
        self.bias = nn.Buffer(torch.zeros_like(steps) if layer.bias is None else layer.bias.data)

    def forward(self, tokens: Tensor) -> Tensor:
        rows = (tokens * self.shrink).flatten(0, 1)
        # Two passes that only read are quicker than one that writes the absolute values.
        scales = (torch.maximum(rows.amax(1), -rows.amin(1)) + 1e-12) / TOP_LEVEL
        zeros = self.zero.expand_as(scales)
        levels = _operator("QuantizeLinear", [rows, scales, zeros], torch.uint8, axis=0)
        # ONNX Runtime fuses these three into one integer product, which also applies the steps.
        left = _operator("DequantizeLinear", [levels, self.one, self.zero], torch.float32)
        right = _operator("DequantizeLinear", [self.levels, self.steps], torch.float32, axis=1)
        products = left @ right
        # The bias comes last, where the runtime can fuse it into the next GELU or norm.
        return (products * scales[:, None]).unflatten(0, tokens.shape[:2]) + self.bias


def _operator(name: str, inputs: list[Tensor], dtype: torch.dtype, **attributes: int) -> Tensor:
    """An ONNX operator whose result has the shape of its first input."""
    return torch.onnx.ops.symbolic(name, inputs, {**attributes}, dtype=dtype, shape=inputs[0].shape)
