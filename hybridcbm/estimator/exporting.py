"""A `HybridCBM` as a torch module, or as ONNX."""

from pathlib import Path

from hybridcbm.estimator.state import Source, State
from hybridcbm.store.export import export
from hybridcbm.store.torch_module import TorchModule


class Exporting(State):
    def to_torch(self) -> TorchModule:
        """A frozen module with its own weights, from a batch of pixels to `(scores, logits)`."""
        return TorchModule(self._model, self._encoder)

    def export(self, folder: Source, crops: bool = False) -> None:
        """Write a folder that runs with only onnxruntime, NumPy and Pillow.

        With `crops`, it also holds crops of the training pictures, which show each concept.
        """
        export(self._model, self._encoder, Path(folder), crops)
