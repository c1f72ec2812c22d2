"""The part of a source that has labels."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sorespot.core import notices
from sorespot.core.data.classes import Classes
from sorespot.core.data.files import splits_among, unmatched_folders
from sorespot.core.data.label_arrays import is_known, is_partly_known
from sorespot.core.data.source import Source
from sorespot.core.errors import InputError, first_few

MODEL_LABELLED = "model-labelled"
"""In the column "source" of a repair's training.csv."""


@dataclass(frozen=True)
class Labelled:
    source: Source
    y: np.ndarray
    """For every row of the source; negative where it has no class."""

    @property
    def rows(self) -> np.ndarray:
        return np.flatnonzero(is_known(self.y))


def model_labelled_rows(source: Source) -> list[int]:
    """Those whose label is a teacher's guess."""
    is_table = source.path is not None and source.path.suffix.lower() == ".csv"
    origins = source.metadata().get("source", ()) if is_table else ()
    return [row for row, origin in enumerate(origins) if origin == MODEL_LABELLED]


def no_labels(source: Source, classes: Classes) -> InputError:
    if source.path and source.path.is_dir() and (splits := splits_among(source.inputs.ids)):
        return InputError(
            f"{source.name}: has no labels, since its subfolders ({first_few(splits, 4)}) are parts of a data set. "
            f"Give one of them, such as {Path(source.name, splits[-1])}, or give the answers in a file."
        )
    subfolders = sorted({sample.partition("/")[0] for sample in source.inputs.ids if "/" in sample})
    if source.path and source.path.is_dir() and subfolders and source.inputs is source:
        return InputError(
            f"{source.name}: {unmatched_folders(subfolders, classes)}. Rename them, or give the model's classes "
            "those names, in the order of its outputs, with --classes. Or give the labels in a table."
        )
    if headings := list(source.inputs.metadata()):
        return InputError(
            f"{source.name}: has no labels, and they are needed here. None of its further columns "
            f'({first_few(headings, 8)}) is headed "label". Rename the one that holds them, or add one.'
        )
    return InputError(f"{source.name}: has no labels, and they are needed here. {source.how_to_label(classes)}")


def labelled(source: Source, classes: Classes) -> Labelled:
    y = source.labels(classes)
    if not is_known(y).any():
        raise no_labels(source, classes)
    if missing := int((~is_known(y)).sum()):
        lack = "lack some or all of their labels" if is_partly_known(y).any() else "have no class"
        notices.warn(f"{source.name}: {missing} of {len(y)} rows {lack}, and are left out.")
    return Labelled(source, y)
