"""What a model's outputs mean. A new kind of model is one more `Head`, chosen in `head_for`."""

from sorespot.core.model.encoder import Encoder
from sorespot.core.model.heads.classification import Classification
from sorespot.core.model.heads.head import Head

__all__ = ["Head", "head_for"]


def head_for(encoder: Encoder) -> Head:
    return Classification.of(encoder)
