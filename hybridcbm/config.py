"""Every training setting, with its default. It imports no torch, so that `--help` is quick."""

import math
from functools import wraps
from typing import Annotated, Any, Literal, get_args

from pydantic import ConfigDict, Field, ValidationError
from pydantic.dataclasses import dataclass

from hybridcbm.errors import HybridCBMError

VERSION = "0.4.0"
DEFAULT_BACKBONE = "google/siglip-base-patch16-224"
DEFAULT_MODEL = "animals"
PAPER_BACKBONE = "ViT-L/14"
PAPER_BACKBONES = ("RN50", PAPER_BACKBONE)
# The names of OpenAI's own library, with open_clip's for them.
_OPENAI = "RN50 RN101 RN50x4 RN50x16 RN50x64 ViT-B/32 ViT-B/16 ViT-L/14 ViT-L/14@336px"
SHORT_NAMES = {
    name: f"{name.replace('/', '-').replace('@336px', '-336')}-quickgelu:openai"
    for name in _OPENAI.split()
}
ENCODER_MODES = ("exact", "fast", "half")
# The dynamic ratios that the paper compares.
RATIOS = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)

Selection = Literal["submodular", "random"]
Solver = Literal["fast", "paper"]
CHOICES = {"selection": get_args(Selection), "solver": get_args(Solver)}
Count = Annotated[int, Field(ge=1, le=2**31)]
Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0, le=1e30)]
Positive = Annotated[Weight, Field(gt=0)]


@dataclass(
    frozen=True, kw_only=True, config=ConfigDict(extra="forbid", use_attribute_docstrings=True)
)
class Config:
    """The settings of training. Each is a flag of `train` too, whose help is its docstring."""

    ratio: Share = 0.5
    """the share of the concepts that are dynamic"""
    per_class: Count = 10
    """concepts a class"""
    shots: Count | None = None
    """training pictures a class (default: all)"""
    selection: Selection = "submodular"
    """how static concepts are chosen"""
    solver: Solver = "fast"
    """paper follows the paper's training"""
    seed: Annotated[int, Field(ge=0, le=2**31)] = 0
    """seeds the splits, the sampling and the solver"""
    grounded: bool = False
    """replace each dynamic concept by its name, and fit the weights again"""
    needed_accuracy: Share | None = None
    """such as 0.95: mark the answers that a person must check"""
    min_fidelity: Share | None = None
    """show a name as a likeness unless it follows its concept this closely"""
    multi_label: bool | None = None
    """a picture may have several classes (default: as a table says)"""

    discriminability: Weight = 1.0
    """the weight of the loss that makes a dynamic concept tell its class"""
    orthogonality: Weight = 0.1
    """the weight of the loss that keeps concepts unlike each other"""
    alignment: Weight = 0.01
    """the weight of the loss that draws dynamic concepts towards the phrases"""

    regions: bool = True
    """look at the parts of a picture; without, it is one region"""
    tiles: Annotated[int, Field(ge=1, le=12)] | None = None
    """read a picture in N tiles along its longer side (default: as they help)"""
    nec: Count = 15
    """non-zero weights a class"""
    balanced: bool = False
    """weight all classes alike, whatever their size"""

    alpha: Weight = 1.0
    """the weight of the class-name term"""
    beta: Weight = 0.1
    """the weight of the between-class term"""
    margin: Share | None = None
    """the wanted likeness to the class name (default: from the encoder or the data)"""
    epochs: Count = 5000
    """the most passes over the training pictures"""
    batch_size: Count = 512
    """pictures a step, over all processes"""
    concept_lr: Positive = 1e-3
    """the learning rate of the dynamic concepts"""
    head_lr: Positive = 5e-5
    """the learning rate of the weights"""
    score_scale: Positive | None = None
    """a factor on the scores (default: from the encoder or the data)"""
    as_published: bool = False
    """the paper's own schedule: hours on a large set, and poor on a small one"""

    @property
    def dynamic_per_class(self) -> int:
        # Halves round up; round() would send them to the even side.
        return math.floor(self.ratio * self.per_class + 0.5 + 1e-9)

    @property
    def static_per_class(self) -> int:
        return self.per_class - self.dynamic_per_class


# The settings that only one solver reads.
SOLVER_SETTINGS = {
    "fast": "regions tiles nec balanced".split(),
    "paper": (
        "alpha beta margin epochs batch_size concept_lr head_lr score_scale as_published"
    ).split(),
}
_validate = Config.__init__


@wraps(_validate)
def _init_with_plain_errors(self: Config, **settings: Any) -> None:
    """pydantic's own error runs to several lines, and ends in a web address."""
    try:
        _validate(self, **settings)
    except ValidationError as error:
        fault = error.errors()[0]
        name, wanted = fault["loc"][0], fault["msg"].partition("should be ")[2].partition(",")[0]
        if name not in Config.__annotations__:
            raise HybridCBMError(f"There is no setting {name!r}. See `help(Config)`.") from None
        raise HybridCBMError(f"{name} must be {wanted}, not {fault['input']!r}.") from None


Config.__init__ = _init_with_plain_errors  # type: ignore[method-assign]
