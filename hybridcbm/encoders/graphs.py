"""Torch modules as ONNX graphs."""

import io
import threading
import warnings
from collections.abc import Sequence
from copy import deepcopy
from typing import TypeVar

import torch
from torch import Tensor, nn

from hybridcbm.encoders.base import exclusive_use
from hybridcbm.errors import HybridCBMError

Module = TypeVar("Module", bound=nn.Module)
_OPSET, _MOST_BYTES = 20, 2**31
_exporting = threading.Lock()


def own_copy(module: Module) -> Module:
    """A copy on the CPU, which can be changed while other threads use the original."""
    with exclusive_use(next(module.parameters()).device):
        return deepcopy(module).cpu().eval()


def traced(module: nn.Module, example: Tensor, takes: str, gives: Sequence[str]) -> bytes:
    """A graph for batches of any size."""
    if sum(each.nbytes for each in module.state_dict().values()) >= _MOST_BYTES:
        raise HybridCBMError("it is larger than the 2 GB that an ONNX file holds")
    file = io.BytesIO()
    with _exporting, warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            module.eval(),
            (torch.stack([example, example]),),
            file,  # type: ignore[arg-type]
            input_names=[takes],
            output_names=list(gives),
            dynamic_axes={name: {0: "pictures"} for name in (takes, *gives)},
            opset_version=_OPSET,
            # The newer exporter patches every module of the process while it works.
            dynamo=False,
        )
    return file.getvalue()
