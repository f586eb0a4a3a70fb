"""Linear layers in 8-bit integers, for tracing into an ONNX graph.

A few channels and a few tokens are far larger than the rest, and one scale for all would lose the
others. So half of each channel's size moves into the weights (as in SmoothQuant), and each token
gets a scale of its own. No picture's result then depends on its batch.
"""

from typing import Any

import torch
from torch import Tensor, nn

# With larger weights, sums overflow on x86 processors that lack VNNI.
_LEVELS, _WEIGHT_LEVELS = 127, 64
# Later layers magnify the errors of the first ones, which thus stay as they are.
_EXACT_SHARE = 1 / 12


def quantise(tower: nn.Module, pixels: Tensor) -> None:
    """Replace the layers that work on every patch. `pixels` show how large their channels get."""
    sizes: dict[nn.Module, Tensor] = {}

    def measure(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if inputs[0].ndim == 3 and len(inputs[0][0]) > 1:
            sizes[layer] = inputs[0].abs().amax((0, 1))

    layers = {name: each for name, each in tower.named_modules() if type(each) is nn.Linear}
    hooks = [layer.register_forward_pre_hook(measure) for layer in layers.values()]
    with torch.no_grad():
        tower(pixels)
    for hook in hooks:
        hook.remove()
    later = list(sizes)[round(_EXACT_SHARE * len(sizes)) :]
    for name, layer in layers.items():
        if layer in later:
            tower.set_submodule(name, _Linear(layer, sizes[layer]))


class _Linear(nn.Module):
    def __init__(self, layer: nn.Linear, sizes: Tensor) -> None:
        super().__init__()
        moved = (sizes / sizes.mean()).clamp(min=0.01).sqrt()
        weights = (layer.weight * moved).T
        steps = weights.abs().amax(0).clamp(min=1e-12) / _WEIGHT_LEVELS
        self.shrink = nn.Buffer(1 / moved)
        self.levels = nn.Buffer((weights / steps).round().to(torch.int8).contiguous())
        self.steps = nn.Buffer(steps / _LEVELS)
        self.bias = nn.Buffer(torch.zeros_like(steps) if layer.bias is None else layer.bias.data)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens * self.shrink
        scales = tokens.abs().amax(-1, keepdim=True) + 1e-12
        return _Product.apply(tokens / scales, self.levels, self.steps) * scales + self.bias


class _Product(torch.autograd.Function):
    """Of tokens between -1 and 1."""

    @staticmethod
    def forward(_: Any, tokens: Tensor, levels: Tensor, steps: Tensor) -> Tensor:
        return (tokens * _LEVELS).round() @ levels.float() * steps

    @staticmethod
    def symbolic(graph: Any, tokens: Any, levels: Any, steps: Any) -> Any:
        step = graph.op("Constant", value_t=torch.tensor(1 / _LEVELS))
        zero = graph.op("Constant", value_t=torch.tensor(128, dtype=torch.uint8))
        whole = graph.op("QuantizeLinear", tokens, step, zero)
        sums = graph.op("MatMulInteger", whole, levels, zero)
        return graph.op(
            "Mul", graph.op("Cast", sums, to_i=torch.onnx.TensorProtoDataType.FLOAT), steps
        )
