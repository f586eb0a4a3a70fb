"""`hybridcbm evaluate`, given a translator."""

import json
from argparse import Namespace
from contextlib import closing
from pathlib import Path

from hybridcbm.backbones import backbone_for
from hybridcbm.errors import HybridCBMError
from hybridcbm.features import Embedder
from hybridcbm.judging.captions import caption_bleu
from hybridcbm.progress import ProgressBars
from hybridcbm.translator import Translator

_EXAMPLES = 5


def run(arguments: Namespace) -> None:
    """The flags that choose columns and classes have nothing to apply to."""
    others = arguments.classes, arguments.path_column, arguments.label_column, arguments.group_by
    if len(arguments.data or ()) != 1 or any(others):
        raise HybridCBMError(
            f"{arguments.model} is a translator. Give it one file of captions as --data, and "
            "perhaps their folder as --pictures."
        )
    translator, captions = Translator.from_pretrained(arguments.model), Path(arguments.data[0])
    with closing(ProgressBars()) as progress:
        embedder = Embedder(backbone_for(translator.space), progress=progress)
        scores = caption_bleu(translator, embedder, captions, arguments.pictures)
    figures = {"from_text": scores.from_text, "from_pictures": scores.from_pictures}
    if arguments.json:
        report = {"captions": scores.captions, **figures, "why_not": scores.why_not}
        print(json.dumps(report, indent=2))
        return
    print(f"BLEU-4 on {scores.captions} held-out captions of {captions}")
    for key, value in figures.items():
        shown = f"not measured: {scores.why_not}" if value is None else f"{value:.1f}"
        print(f"  {key.replace('_', ' ').capitalize()}: {shown}")
    for caption, written in scores.restored[:_EXAMPLES]:
        print(f"  {caption} -> {written}")
