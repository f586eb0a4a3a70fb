"""The encoders against plain library calls, the fast mode against the exact one, and exports."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx
import open_clip
import torch
from fields import field, pipeline
from PIL import Image
from timing import timed
from transformers import AutoModel, AutoProcessor

from hybridcbm import Config, HybridCBM, load_backbone
from hybridcbm.config import DEFAULT_BACKBONE, SHORT_NAMES
from hybridcbm.encoders.base import Encoder
from hybridcbm.encoders.embedder import Embedder
from hybridcbm.encoders.fast import graph_path, in_fast_mode
from hybridcbm.encoders.space import unit
from hybridcbm.language import vocabulary
from hybridcbm.method.accuracy import accuracy_of

SEEDS = range(3)


def cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (unit(first) * unit(second)).sum(1)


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


def without_regions(fast: Encoder, exact: Encoder) -> Encoder:
    """The fast graph always computes regions, so a fair baseline needs them cut out of it."""
    whole_graph = graph_path(fast)
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, HYBRIDCBM_CACHE=folder):
        onnx.utils.extract_model(whole_graph, graph_path(fast), ["pixels"], ["embedding"])
        return in_fast_mode(exact)


def regions(arguments: argparse.Namespace) -> None:
    """What regions add to encoding, with empty caches and their writes."""
    paths = sorted(Path(arguments.data[0]).rglob("*.jpg"))[: arguments.pictures]
    exact = load_backbone(arguments.backbone)
    fast = in_fast_mode(exact)

    def embed(encoder: Encoder, regions: bool) -> int:
        with tempfile.TemporaryDirectory() as folder:
            Embedder(encoder, folder=Path(folder)).readable_pictures(paths, regions=regions)
            return sum(path.stat().st_size for path in Path(folder).iterdir())

    pairs = {"exact": (exact, exact), "fast": (without_regions(fast, exact), fast)}
    for mode, (baseline, encoder) in pairs.items():
        kilobytes = (embed(encoder, True) - embed(baseline, False)) / len(paths) / 1000
        times = in_turns([partial(embed, baseline, False), partial(embed, encoder, True)], 5)
        cpu, elapsed = (np.median(each[:, 1] / each[:, 0]) for each in times)
        print(
            f"{mode}: with regions, {cpu:.3f} times the CPU time and {elapsed:.3f} times the "
            f"elapsed time; {kilobytes:.0f} KB a picture in the cache",
            flush=True,
        )


def blocks(arguments: argparse.Namespace) -> None:
    """How often a name's best block lies on the thing, in a folder of COCO's pictures."""
    folder, encoder = Path(arguments.data[0]), load_backbone(arguments.backbone)
    labels = sorted(json.loads((folder / "labels.json").read_bytes()).items())[: arguments.pictures]
    names = {thing["id"]: thing["name"] for _, things in labels for thing in things}
    plain = [re.sub("-other|-merged|-stuff", "", name).replace("-", " ") for name in names.values()]
    prompts = unit(encoder.encode_text([f"a photo of {name}." for name in plain]))
    directions = dict(zip(names, prompts - prompts.mean(0), strict=True))
    on_thing = []
    for file, things in labels:
        encoded = encoder.encode_regions(folder / "pictures" / file)
        mask = np.asarray(Image.open(folder / "masks" / Path(file).with_suffix(".png")))
        side, size = round(encoded.blocks.shape[1] ** 0.5), np.array(mask.shape)
        for number in {thing["id"] for thing in things}:
            if np.mean(mask == number) >= 0.01:
                best = divmod((unit(encoded.blocks[0]) @ directions[number]).argmax(), side)
                place = 0.5 + encoded.frames[0, ::-1] * ((np.array(best) + 0.5) / side - 0.5)
                points = (place * size).astype(int), size // 2
                on_thing.append([mask[tuple(point)] == number for point in points])
    block, centre = np.mean(on_thing, 0)
    print(f"{len(on_thing)} things: the best block is on {block:.0%}, the centre on {centre:.0%}")


def operators(arguments: argparse.Namespace) -> None:
    """Where the fast graph's time goes, on one thread. Other graph files may be named."""
    graphs = arguments.data or [graph_path(load_backbone(arguments.backbone, mode="fast"))]
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import.
    import onnxruntime

    for graph in graphs:
        with tempfile.TemporaryDirectory() as folder:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads, options.enable_profiling = 1, True
            options.profile_file_prefix = f"{folder}/profile"
            session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
            pixels = torch.randn(1, *session.get_inputs()[0].shape[1:]).numpy()
            for _ in range(20):
                session.run(None, {"pixels": pixels})
            events = json.loads(Path(session.end_profiling()).read_bytes())
        durations, totals = defaultdict(list), Counter()
        for event in events:
            if event["name"].endswith("kernel_time"):
                durations[event["args"]["op_name"], event["name"]].append(event["dur"] / 1000)
        for (operator, _), each in durations.items():
            totals[operator] += min(each)  # The run that other programs disturbed least.
        integer = totals["MatMulInteger"] + totals["MatMulIntegerToFloat"]
        floating = sum(totals[name] for name in ("MatMul", "FusedMatMul", "Gemm", "Conv"))
        print(
            f"{Path(graph).name}: {totals.total():.0f} ms, {1 - integer / totals.total():.0%} "
            f"outside the integer products: {floating:.0f} ms in float products, and "
            f"{totals.total() - integer - floating:.0f} ms in all else"
        )
        print("  " + ", ".join(f"{name} {spent:.1f}" for name, spent in totals.most_common(12)))


def phrases(arguments: argparse.Namespace) -> None:
    encoder, texts = load_backbone("RN50"), vocabulary.texts()[::24]
    tokenizer = open_clip.get_tokenizer(SHORT_NAMES["RN50"].partition(":")[0])

    @torch.inference_mode()
    def plain() -> np.ndarray:
        batches = tokenizer(texts).to(encoder.device).split(32)
        return torch.cat(list(map(encoder.model.encode_text, batches))).cpu().numpy()

    (theirs, wanted), (ours, found) = timed(plain, 1), timed(lambda: encoder.encode_text(texts))
    print(f"RN50: {len(texts) / ours:.0f} phrases a second, {theirs / ours:.1f} times open_clip's")
    print(f"lowest cosine {cosines(found, wanted).min():.6f}")


def accuracy(arguments: argparse.Namespace) -> None:
    """Cross-validated models of the same pictures, encoded in each mode."""
    for folder in map(Path, arguments.data):
        figures, embeddings = {}, []
        for mode in ("exact", "fast"):
            data = field(folder, mode)
            models = (pipeline(mode).fit(data, Config(seed=seed)) for seed in SEEDS)
            figures[mode] = np.mean([accuracy_of(model).accuracy for model in models])
            embeddings.append(data.splits["train"].vectors)
        alike = cosines(*embeddings)
        print(f"{folder.name}: exact {figures['exact']:.1f}, fast {figures['fast']:.1f}")
        print(f"  cosine: mean {alike.mean():.4f}, lowest {alike.min():.4f}", flush=True)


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
    parts = (pictures, regions, blocks, operators, phrases, accuracy, export)
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=by_name)
    parser.add_argument(
        "data",
        nargs="*",
        help="pictures, regions: a folder of JPEGs; blocks: COCO's folder; accuracy: folders of "
        "classes; export: a folder of JPEGs, then models",
    )
    parser.add_argument(
        "--backbone", default=DEFAULT_BACKBONE, help="for regions, blocks, operators"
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
