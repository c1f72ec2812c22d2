"""A detector's `predictions:FILE`: telling it from a classifier's, and reading each of its forms."""

from pathlib import Path


def holds_boxes(file: str) -> bool:
    """Whether these predictions are a detector's."""
    return file.lower().endswith(".json") or not Path(file).suffix or Path(file).expanduser().is_dir()
