"""`hybridcbm export`."""

import shlex
from argparse import Namespace

from hybridcbm.encoders.registry import encoder_for
from hybridcbm.publish.export import export
from hybridcbm.store import checkpoint
from hybridcbm.store.files import require_writable


def run(arguments: Namespace) -> None:
    model, out = checkpoint.load(arguments.model), arguments.out
    require_writable(out)
    export(model, encoder_for(model.data.space), out)
    print(f"Wrote {out}. With onnxruntime, NumPy and Pillow installed:")
    print(f"  python {shlex.quote(str(out / 'predict.py'))} PICTURE...")
