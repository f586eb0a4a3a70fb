"""The encoder's modes against a plain loop, and exports against the package."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import AutoModel, AutoProcessor

from hybridcbm import HybridCBM, load_backbone
from hybridcbm.config import DEFAULT_BACKBONE


def in_turns(works: list[Callable[[], object]], turns: int) -> tuple[np.ndarray, np.ndarray]:
    """CPU time and elapsed time, as turns by works. Taking turns evens out a busy machine."""
    seconds = np.empty((2, turns, len(works)))
    for turn in range(turns):
        for column, work in enumerate(works):
            started = np.array([time.process_time(), time.perf_counter()])
            work()
            seconds[:, turn, column] = [time.process_time(), time.perf_counter()] - started
    return seconds[0], seconds[1]


def pictures(arguments: argparse.Namespace) -> None:
    exact, fast = load_backbone(), load_backbone(mode="fast")
    model = AutoModel.from_pretrained(DEFAULT_BACKBONE).to(exact.device)
    processor = AutoProcessor.from_pretrained(DEFAULT_BACKBONE)

    @torch.inference_mode()
    def plain(paths: list[Path]) -> None:
        for start in range(0, len(paths), 16):
            images = [Image.open(path).convert("RGB") for path in paths[start : start + 16]]
            inputs = processor(images=images, return_tensors="pt").to(exact.device)
            model.get_image_features(**inputs).pooler_output.cpu()

    paths = sorted(Path(arguments.data[0]).rglob("*.jpg"))[: arguments.pictures]
    with tempfile.TemporaryDirectory() as folder:
        large = [Path(folder) / f"{number}.jpg" for number in range(len(paths))]
        grain = np.random.default_rng(0).normal(0, 5, (3000, 4000, 1)).astype(np.int16)
        for small, path in zip(paths, large, strict=True):
            levels = np.asarray(Image.open(small).convert("RGB").resize((4000, 3000))) + grain
            Image.fromarray(levels.clip(0, 255).astype(np.uint8)).save(path, quality=92)
        runs = {
            f"a plain loop on {exact.device}": partial(plain, paths),
            "exact": partial(exact.encode_images, paths),
            "fast": partial(fast.encode_images, paths),
            "fast, 12 MP": partial(fast.encode_images, large),
        }
        cpu, elapsed = np.median(in_turns(list(runs.values()), 3), axis=1)
    for at, title in enumerate(runs):
        print(
            f"{title}: {len(paths) / elapsed[at]:.1f} pictures a second, "
            f"{elapsed[0] / elapsed[at]:.2f} times the loop; by CPU time {cpu[0] / cpu[at]:.2f}"
        )


def export(arguments: argparse.Namespace) -> None:
    """How closely an export's script agrees with the package, on a spread of pictures."""
    folder, *sources = arguments.data
    paths = sorted(map(str, Path(folder).rglob("*.jpg")))
    paths = paths[:: max(1, len(paths) // arguments.pictures)][: arguments.pictures]
    for source in sources:
        model = HybridCBM.from_pretrained(source)
        with tempfile.TemporaryDirectory() as out:
            model.export(out)
            megabytes = (Path(out) / "model.onnx").stat().st_size / 1e6
            command = [arguments.python, "-E", f"{out}/predict.py", *paths]
            answers = list(map(json.loads, subprocess.check_output(command).splitlines()))
        found = np.array([answer["probabilities"] for answer in answers])
        gap = np.abs(found - model.predict_proba(paths)).max()
        agreements = defaultdict(list)
        for answer, why in zip(answers, model.explain(paths, top_k=10), strict=True):
            for key in ("class_name", "out_of_scope", "needs_review"):
                agreements[key].append(answer[key] == getattr(why, key))
            order = [reason["index"] for reason in answer["reasons"]]
            agreements["order of reasons"].append(order == [e.index for e in why.reasons[:10]])
            by_index = {evidence.index: evidence.to_dict() for evidence in why.evidence}
            for reason in answer["reasons"]:
                theirs = by_index.get(reason["index"], {})
                for key in ("box", "seen"):
                    if reason[key] is not None or theirs.get(key) is not None:
                        agreements[key].append(reason[key] == theirs.get(key))
        print(f"{source} ({model.backbone}, {model.encoder_mode}, {megabytes:.0f} MB)")
        print(f"  the largest gap in a probability is {gap:.1e}")
        for key, same in agreements.items():
            print(f"  the same {key}: {sum(same)} of {len(same)}", flush=True)


if __name__ == "__main__":
    parts = (pictures, export)
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=by_name)
    parser.add_argument(
        "data",
        nargs="*",
        help="a folder of JPEGs and, for export, the models",
    )
    parser.add_argument("--pictures", type=int, default=32, help="how many are used")
    parser.add_argument("--python", default=sys.executable, help="for exports: one without torch")
    arguments = parser.parse_args()
    processor = torch.cpu.get_capabilities()
    has_vnni = processor.get("avx512_vnni") or processor.get("avx_vnni")
    print(
        f"{processor['cpu_name']}, {'with' if has_vnni else 'without'} VNNI; "
        f"threads: {torch.get_num_threads()}"
    )
    by_name[arguments.part](arguments)
