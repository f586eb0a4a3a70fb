"""An encoder that one thread loads while the page is already being served."""

import threading

from hybridcbm.backbones import Backbone, backbone_for
from hybridcbm.errors import HybridCBMError
from hybridcbm.space import EmbeddingSpace


class BackgroundEncoder:
    def __init__(self, space: EmbeddingSpace) -> None:
        self._space = space
        self._outcome: Backbone | HybridCBMError = HybridCBMError("The encoder did not load.")
        self._finished = threading.Event()

    @property
    def is_loading(self) -> bool:
        return not self._finished.is_set()

    @property
    def notice(self) -> str:
        """What a visitor should know. Empty once the encoder is ready."""
        if self.is_loading:
            return (
                f"Loading the encoder {self._space.encoder}. The first time, it is downloaded, "
                "which can take minutes. Your own pictures wait for it; the rest works now."
            )
        if isinstance(self._outcome, HybridCBMError):
            return f"{self._outcome} Your own pictures cannot be explained; the rest works."
        return ""

    def wait(self) -> Backbone:
        self._finished.wait()
        if isinstance(self._outcome, HybridCBMError):
            raise HybridCBMError(str(self._outcome))
        return self._outcome

    def load(self) -> None:
        try:
            self._outcome = backbone_for(self._space)
        except HybridCBMError as error:
            self._outcome = error
        finally:
            self._finished.set()
