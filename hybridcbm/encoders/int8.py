"""Linear layers in 8-bit integers, for tracing into an ONNX graph.

A few channels and a few tokens are far larger than the rest, and one scale for all would lose the
others. So half of each channel's size moves into the weights (as in SmoothQuant), and each token
gets a scale of its own. No picture's result then depends on its batch.
"""

import torch
from torch import Tensor, nn

# With larger weights, sums overflow on x86 processors that lack VNNI.
_WEIGHT_LEVELS = 64
# Later layers magnify the errors of the first ones, which thus stay as they are.
_EXACT_SHARE = 1 / 12


TOP_LEVEL = torch.iinfo(torch.int8).max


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
