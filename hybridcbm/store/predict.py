"""Print each picture's class and reasons as a line of JSON: python predict.py PICTURE...

It needs Python 3.10 or later, what requirements.txt lists, and the other files of its folder.
With pillow-heif installed, it reads HEIC pictures too.
"""

import json
import os
import re
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

if sys.version_info < (3, 10):  # noqa: UP036 (an export runs where the package is not installed)
    sys.exit("error: This export needs Python 3.10 or later.")
# Under older libraries, the imports and the graph fail in ways that name no cause.
if __name__ == "__main__":
    for line in Path(__file__).with_name("requirements.txt").read_text().split():
        name, _, least = line.partition(">=")
        version = next((found.version for found in metadata.distributions(name=name)), least)
        have, need = ([*map(int, re.findall(r"\d+", text))] for text in (version, least))
        if have < need:
            sys.exit(f"error: This export needs {line}. Run `pip install -r requirements.txt`.")

import numpy as np

from hybridcbm.encoders.pictures import (
    Preprocessing,
    UnreadablePicture,
    is_thumbnail,
    load_picture,
    load_tiles,
)
from hybridcbm.errors import HybridCBMError, first_line
from hybridcbm.method.boxes import box_of_best

FOLDER, MOST_REASONS = Path(__file__).resolve().parent, 10
Outputs = dict[str, np.ndarray]
"""What the graph gives for one picture, by name."""


class Model:
    def __init__(self) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import.
        import onnxruntime

        try:
            self.settings = json.loads((FOLDER / "model.json").read_bytes())
            self.session = onnxruntime.InferenceSession(
                str(FOLDER / "model.onnx"), providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # The runtime's errors share no narrower type.
            raise HybridCBMError(f"Cannot open {FOLDER}: {first_line(error)}.") from error
        stamp = self.session.get_modelmeta().custom_metadata_map.get("stamp")
        if stamp is None or stamp != self.settings.get("stamp"):
            raise HybridCBMError(
                f"The export in {FOLDER} is unfinished, or mixed from two. Export the model again."
            )

    def explain(self, path: str) -> dict[str, Any]:
        """One picture's answer. Its reasons, `cut_off` and `bias` add up to its `logit`."""
        settings = self.settings
        outputs, frame = self._run(path)
        chances, out_of_scope = outputs["probabilities"], bool(outputs["out_of_scope"])
        best, *rest = np.argsort(-chances, kind="stable").tolist()
        answer, several = self._of_class(best, outputs, frame), settings["multi_label"]
        more = [self._of_class(k, outputs, frame) for k in rest if several and chances[k] > 0.5]
        confidence = np.maximum(chances, 1 - chances).min() if several else chances[best]
        is_unfounded = answer["logit"] - answer["bias"] <= settings["sure_evidence"]
        return answer | {
            **dict.fromkeys(["class_name", "probability"] if out_of_scope else []),
            "nearest_class": answer["class_name"],
            "class_names": [found["class_name"] for found in (answer, *more) if not out_of_scope],
            "also_found": more,
            "out_of_scope": out_of_scope,
            "needs_review": out_of_scope
            or is_unfounded
            or bool(confidence < settings["review_below"]),
            "untested": settings["untested"],
            "probabilities": chances.tolist(),
        }

    def _of_class(self, label: int, outputs: Outputs, frame: tuple[float, float]) -> dict[str, Any]:
        settings, scores = self.settings, outputs["scores"].tolist()
        terms = {index: weight * scores[index] for index, weight in settings["weights"][label]}
        in_favour = [index for index in terms if terms[index] > 0 and scores[index] > 0]
        shown = sorted(in_favour, key=lambda index: -terms[index])[:MOST_REASONS]
        rest = [term for index, term in terms.items() if index not in shown]
        return {
            "class_name": settings["classes"][label],
            "probability": float(outputs["probabilities"][label]),
            "reasons": [self._reason(index, terms[index], outputs, frame) for index in shown],
            "cut_off": {"terms": len(rest), "contribution": sum(rest)},
            "bias": settings["bias"][label],
            "logit": settings["bias"][label] + sum(terms.values()),
        }

    def _run(self, path: str) -> tuple[Outputs, tuple[float, float]]:
        """The graph's outputs, and the shares of the picture's width and height that it saw."""
        picture = load_picture(path, self.settings["jpeg_side"])
        parts, inputs = [picture], {}
        if (count := self.settings["tiles"]) > 1:
            tiles, boxes = load_tiles(path, count)
            parts += tiles
            inputs["head/tiles"] = np.pad(boxes, ((1, 0), (0, 0)))  # The picture itself is no tile.
        preprocess = Preprocessing(**self.settings["preprocessing"])
        pixels = np.stack([preprocess(part) for part in parts])
        names = [output.name for output in self.session.get_outputs()]
        batches = self.session.run(names, inputs | {"pixels": np.ascontiguousarray(pixels)})
        outputs = {name: batch[0] for name, batch in zip(names, batches, strict=True)}
        if "thumbnail_presence" in outputs and is_thumbnail(path):  # It has no places to look at.
            outputs["presence"] = outputs["thumbnail_presence"]
        if not self.settings["sees_only_the_middle"]:
            return outputs, (1, 1)
        side = self.settings["crop_share"] * min(picture.size)
        return outputs, (side / picture.width, side / picture.height)

    def _reason(
        self, index: int, contribution: float, outputs: Outputs, frame: tuple[float, float]
    ) -> dict[str, Any]:
        settings, concept = self.settings, self.settings["concepts"][index]
        presence, seen = None, None
        if concept["can_be_checked"]:
            presence = float(outputs["presence"][index])
            if not settings["unseen_below"] <= presence < settings["seen_from"]:
                seen = presence >= settings["seen_from"]
        box = box_of_best(outputs["maps"][index], concept["reach"], frame)
        reason = {key: concept[key] for key in ("text", "kind", "note", "crops") if key in concept}
        return reason | {
            "index": index,
            "contribution": contribution,
            "presence": presence,
            "seen": seen,
            "box": box,
        }


def main(paths: list[str]) -> int:
    if not paths or paths[0] in ("-h", "--help"):
        print(__doc__)
        return 0 if paths else 2
    try:
        model, status = Model(), 0
    except HybridCBMError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    for path in paths:
        try:
            print(json.dumps({"picture": path} | model.explain(path)), flush=True)
        except UnreadablePicture as error:
            print(f"error: {error}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
