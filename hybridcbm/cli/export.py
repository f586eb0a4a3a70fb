"""`hybridcbm export`."""

import shlex
from argparse import Namespace

from hybridcbm.encoders.registry import encoder_for
from hybridcbm.runtime.files import require_writable
from hybridcbm.store.export import export
from hybridcbm.store.loading import load_model


def run(arguments: Namespace) -> None:
    model, out = load_model(arguments.model), arguments.out
    require_writable(out)
    export(model, encoder_for(model.data.space), out, arguments.crops)
    print(f"Wrote {out}. With Python 3.10 or later:")
    print(f"  pip install -r {shlex.quote(str(out / 'requirements.txt'))}")
    print(f"  python {shlex.quote(str(out / 'predict.py'))} PICTURE...")
