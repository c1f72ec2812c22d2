"""A pass over data is chunk, then small records, then reduce. Caching, resuming and Ray all run it."""

from sorespot.passes.runner import Job, Runner, each_batch, joined

__all__ = ["Job", "Runner", "each_batch", "joined"]
