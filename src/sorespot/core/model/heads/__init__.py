"""What a model's outputs mean. A new kind of model is one more `Head`, chosen in `head_for`."""

from sorespot.core.model.comparer import Comparer
from sorespot.core.model.encoder import Encoder
from sorespot.core.model.heads.classification import Classification
from sorespot.core.model.heads.head import Head
from sorespot.core.model.heads.multi_label import MultiLabel
from sorespot.core.model.heads.verification import Embedding, Verification

__all__ = ["Head", "head_for"]


def head_for(encoder: Encoder) -> Head:
    if encoder.card.task == "verification":
        is_pair = isinstance(encoder, Comparer)
        return Verification(encoder.name, encoder.card.one_threshold) if is_pair else Embedding(encoder)
    if encoder.card.task == "multi-label":
        return MultiLabel.of(encoder)
    return Classification.of(encoder)
