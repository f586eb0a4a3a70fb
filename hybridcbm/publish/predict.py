"""Print each picture's class and reasons as a line of JSON: python predict.py PICTURE...

It needs onnxruntime, NumPy and Pillow, and the other files of its folder.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hybridcbm.encoders.pixels import Preprocessing, upright_rgb

FOLDER, MOST_REASONS = Path(__file__).resolve().parent, 10


class Model:
    def __init__(self) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import.
        import onnxruntime

        self.settings = json.loads((FOLDER / "model.json").read_bytes())
        # These few bytes give the graph two more outputs: `presence` and `out_of_scope`.
        graph = (FOLDER / "model.onnx").read_bytes() + bytes.fromhex(self.settings["checks"])
        self.session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])

    def pixels(self, path: str) -> np.ndarray:
        with Image.open(path) as image:
            if image.format in ("JPEG", "MPO"):
                image.draft(None, (self.settings["jpeg_side"],) * 2)
            return Preprocessing(**self.settings["preprocessing"])(upright_rgb(image))

    def explain(self, pixels: np.ndarray) -> dict[str, Any]:
        outputs = self.session.run(None, {"pixels": np.ascontiguousarray(pixels[None])})
        chances, scores, presence, out_of_scope = (each[0].tolist() for each in outputs)
        settings, best, reasons = self.settings, int(np.argmax(chances)), []
        for index, weight in settings["weights"][best]:
            if weight > 0 and scores[index] > 0:
                concept = dict(settings["concepts"][index], contribution=weight * scores[index])
                chance = presence[index] if concept.pop("can_be_checked") else None
                seen = None if chance is None else chance >= settings["seen_from"]
                reasons.append(concept | {"presence": chance, "seen": seen})
        reasons.sort(key=lambda each: (each["presence"] or 0, each["contribution"]), reverse=True)
        return {
            "class_name": settings["classes"][best],
            "probability": chances[best],
            "reasons": reasons[:MOST_REASONS],
            "out_of_scope": out_of_scope,
            "needs_review": out_of_scope or chances[best] < settings["review_below"],
            "untested": settings["untested"],
            "probabilities": chances,
        }


def main(paths: list[str]) -> int:
    if not paths or paths[0] in ("-h", "--help"):
        print(__doc__)
        return 0 if paths else 2
    model, status = Model(), 0
    for path in paths:
        try:
            pixels = model.pixels(path)
        except Exception as error:  # Decoders raise all manner of things on damaged files.
            print(f"error: Cannot read the picture {path}: {error}.", file=sys.stderr)
            status = 1
        else:
            print(json.dumps({"picture": path} | model.explain(pixels)), flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
