"""A stand-in for CUDA on a CPU, which is as strict as a GPU about where tensors lie."""

from collections import Counter

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

CUDA = torch.device("cuda", 0)
_PRODUCTS = {"matmul", "__matmul__", "linear", "conv2d"}
# These take tensors from both sides, as their real versions do.
_MIXING = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "expand_as"}


def is_on_gpu(value):
    return isinstance(value, Tensor) and getattr(value.untyped_storage(), "on_gpu", False)


def _is_cuda(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class StandInGpu(TorchFunctionMode):
    """Within it, tensors that are sent to CUDA only get a mark.

    Mixing marked with unmarked ones fails, and so does giving a marked one to NumPy. `work` counts
    the multiplications in matrix products, on the "cpu" and on the "gpu".
    """

    def __init__(self):
        super().__init__()
        self.work = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        leaves = tree_leaves((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        on_gpu = any(map(is_on_gpu, tensors))
        if name in ("_parse_to", "untyped_storage"):
            return function(*args, **kwargs)
        if name == "__get__" and on_gpu:
            answers = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            if (attribute := function.__self__.__name__) in answers:
                return answers[attribute]
        if name in ("numpy", "__array__") and on_gpu and not kwargs.get("force"):
            raise TypeError("A CUDA tensor cannot become a NumPy array.")

        devices = [leaf for leaf in leaves if isinstance(leaf, torch.device) or _is_cuda(leaf)]
        is_move = name in ("to", "type_as", "cpu") or bool(devices)
        if name == "cpu" or devices:
            on_gpu = any(map(_is_cuda, devices))
        elif name in ("to", "type_as"):
            on_gpu = is_on_gpu(tensors[-1])
        elif name in (
            "__getitem__",
            "__setitem__",
        ):  # A CPU's indices may pick from a GPU's tensor.
            indices = tree_leaves(args[1])
            assert is_on_gpu(args[0]) or not any(map(is_on_gpu, indices)), "indices are on the GPU"
            if name == "__setitem__" and not isinstance(args[1], slice):
                self._require_one_device(name, [args[0], args[2]])
        elif name not in _MIXING:
            self._require_one_device(name, tensors)

        args, kwargs = tree_map(lambda leaf: "cpu" if _is_cuda(leaf) else leaf, (args, kwargs))
        result = function(*args, **kwargs)
        if is_move and isinstance(result, Tensor) and is_on_gpu(result) != on_gpu:
            result = result.clone()  # Moving makes a copy, as it really does.
        given = [tensor.untyped_storage() for tensor in tensors]
        for output in tree_leaves(result):
            if isinstance(output, Tensor) and not any(
                output.untyped_storage() is own for own in given
            ):
                output.untyped_storage().on_gpu = on_gpu
        if name in _PRODUCTS:
            self.work["gpu" if on_gpu else "cpu"] += result.numel() * args[0].shape[-1]
        return result

    @staticmethod
    def _require_one_device(name, values):
        tensors = [value for value in values if isinstance(value, Tensor)]
        if any(map(is_on_gpu, tensors)) and any(t.ndim and not is_on_gpu(t) for t in tensors):
            raise RuntimeError(f"{name} got tensors on two devices.")
