"""The translator's sizes and schedules. This imports no torch, so that `--help` can list them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Preset:
    layers: int
    width: int
    heads: int
    vocabulary: int
    epochs: int
    batch_size: int
    learning_rate: float


PRESETS = {
    "small": Preset(3, 384, 6, vocabulary=4096, epochs=8, batch_size=128, learning_rate=1.2e-3),
    "paper": Preset(12, 768, 12, vocabulary=32768, epochs=10, batch_size=512, learning_rate=3e-4),
    "tiny": Preset(1, 64, 2, vocabulary=512, epochs=30, batch_size=32, learning_rate=5e-3),
}
