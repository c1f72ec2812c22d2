"""Loading a model, in any supported form, as a `Subject`."""

from sorespot.model.loading import Recipe
from sorespot.model.subject import Subject

__all__ = ["Recipe", "Subject"]
