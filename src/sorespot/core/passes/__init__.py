"""A pass over data is chunk, then small records, then reduce. Caching, resuming and Ray all run it."""

from sorespot.core.passes.chunks import ChunkRunner, joined
from sorespot.core.passes.runner import Runner
from sorespot.core.passes.table import Outputs

__all__ = ["ChunkRunner", "Outputs", "Runner", "joined"]
