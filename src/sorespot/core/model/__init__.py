"""Loading a model, in any supported form, as a `Subject`: an encoder and a head."""

from sorespot.core.model.loading import Recipe
from sorespot.core.model.subject import Subject

__all__ = ["Recipe", "Subject"]
