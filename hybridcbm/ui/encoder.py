"""An encoder that one thread loads while the page is already being served."""

import threading
import time

from PIL import Image

from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.registry import EncoderCache
from hybridcbm.encoders.space import EmbeddingSpace
from hybridcbm.errors import HybridCBMError
from hybridcbm.runtime.processes import Device


class BackgroundEncoder:
    def __init__(self, space: EmbeddingSpace, encoders: EncoderCache, device: Device) -> None:
        self._encoders, self._device = encoders, device
        self.space, self.seconds_a_picture = space, 0.0
        self._outcome: Encoder | HybridCBMError = HybridCBMError("The encoder did not load.")
        self._finished = threading.Event()

    @property
    def is_loading(self) -> bool:
        return not self._finished.is_set()

    @property
    def notice(self) -> str:
        """What a visitor should know. Empty once the encoder is ready."""
        if self.is_loading:
            return (
                f"Loading the encoder {self.space.encoder}, which can take minutes the first "
                "time. Your own pictures wait for it."
            )
        if isinstance(self._outcome, HybridCBMError):
            return f"{self._outcome} Your own pictures cannot be explained; the rest works."
        return ""

    @property
    def state(self) -> str:
        return "loading" if self.is_loading else "ready" if self.if_ready else "failed"

    @property
    def if_ready(self) -> Encoder | None:
        return self._outcome if isinstance(self._outcome, Encoder) else None

    def wait(self) -> Encoder:
        self._finished.wait()
        if isinstance(self._outcome, HybridCBMError):
            raise HybridCBMError(str(self._outcome))
        return self._outcome

    def at_once(self) -> Encoder:
        """For what must not keep the page waiting."""
        if self.is_loading:
            raise HybridCBMError("The encoder is still loading. Try again in a little while.")
        return self.wait()

    def load(self) -> None:
        try:
            encoder = self._encoders.of(self.space, self._device)
            for _ in ("to warm it up", "to time it"):
                started = time.perf_counter()
                encoder.encode_images(Image.new("RGB", (8, 8)))
            self._outcome, self.seconds_a_picture = encoder, time.perf_counter() - started
        except HybridCBMError as error:
            self._outcome = error
        finally:
            self._finished.set()
