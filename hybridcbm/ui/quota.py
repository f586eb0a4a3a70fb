"""What the app lets its visitors do. A public server allows less."""

import os
from dataclasses import dataclass

from hybridcbm import limits
from hybridcbm.limits import GB, MB


@dataclass(frozen=True)
class Quota:
    is_public: bool = False
    picture_bytes: int = 100 * MB
    zip_bytes: int = 2 * GB
    pictures: int = limits.ZIP_FILES
    classes: int = limits.CLASSES
    phrases: int = 50_000
    model_bytes: int | None = None
    workspace_bytes: int | None = None
    steps: int = 100
    visitors: int = 100
    idle_seconds: float = 24 * 3600
    waiting_fits: int = 30
    waiting_encodings: int = 30

    @classmethod
    def of_this_server(cls) -> "Quota":
        address = os.environ.get("GRADIO_SERVER_NAME", "127.0.0.1")
        is_shared = any(os.environ.get(name) for name in ("SPACE_ID", "HYBRIDCBM_PUBLIC"))
        return PUBLIC if is_shared or address not in ("127.0.0.1", "localhost", "::1") else cls()


# Sized for 2 cores and a disk of 50 GB. There, 2,000 pictures take a quarter of an hour.
PUBLIC = Quota(
    is_public=True,
    picture_bytes=50 * MB,
    zip_bytes=300 * MB,
    pictures=2000,
    classes=200,
    phrases=5000,
    model_bytes=200 * MB,
    workspace_bytes=400 * MB,
    steps=20,
    waiting_encodings=2,
)
