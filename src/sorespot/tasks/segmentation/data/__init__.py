"""Opening pictures and their masks, in the layouts that data sets and labelling tools use."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from sorespot.core.data.entries import several
from sorespot.core.data.files import list_files, listed_files, read_manifest, refuse_several_splits
from sorespot.core.data.listed import Spellings
from sorespot.core.data.tables import PATH_HEADINGS, Table, read_text
from sorespot.core.errors import InputError, first_few
from sorespot.core.runs.suites import run_around
from sorespot.media.image import Images
from sorespot.tasks.segmentation.data.coco import read_coco
from sorespot.tasks.segmentation.data.masks import Coding, Mask, mask_files
from sorespot.tasks.segmentation.data.pairing import MASK_ENDING, paired, stem_of
from sorespot.tasks.segmentation.data.pictures import Pictures
from sorespot.tasks.whole_photos.listing import files_near

__all__ = ["Pictures", "open_pictures", "read_answers"]

_PICTURE_FOLDERS = ("images", "jpegimages", "image", "imgs", "img")
_MASK_FOLDERS = ("masks", "segmentationclass", "mask", "labels", "annotations", "ground_truth", "gt")
_MASK_FOLDER_ENDINGS = ("annot", "_masks", "_labels")
_MASK_HEADINGS = ("mask", "mask_path", "masks", "mask_file")
TESTED_HEADING = "tested_classes"


def _subfolder(folder: Path, names: Sequence[str]) -> Path | None:
    """The first of those names that holds pictures, in any letter case."""
    inside = {path.name.lower(): path for path in folder.iterdir() if path.is_dir()} if folder.is_dir() else {}
    return next((inside[name] for name in names if name in inside and list_files(inside[name], Images.suffixes)), None)


def _masks_beside(folder: Path) -> Iterator[Path | None]:
    """Where the masks of a folder of pictures may be: as for images/, images/val/, or val/ beside valannot/."""
    if folder.name.lower() in _PICTURE_FOLDERS:
        yield _subfolder(folder.parent, _MASK_FOLDERS)
    if folder.parent.name.lower() in _PICTURE_FOLDERS and (masks := _subfolder(folder.parent.parent, _MASK_FOLDERS)):
        yield _subfolder(masks, [folder.name.lower()])
    yield _subfolder(folder.parent, [folder.name.lower() + ending for ending in _MASK_FOLDER_ENDINGS])


def _of_table(table: Table, coding: Coding, with_masks: bool) -> Pictures:
    root = table.path.parent
    files = listed_files(table)
    ids = [given or file for given, file in zip(table.column("id") or [""] * len(files), files)]
    pictures = Pictures(table.path, ids, [root / file for file in files], coding)
    pictures.read_metadata = partial(table.metadata, PATH_HEADINGS, _MASK_HEADINGS, [TESTED_HEADING])
    on_disk = Spellings(root).on_disk
    cells = table.column(*_MASK_HEADINGS) or []
    if masks := {row: root / on_disk(cell.replace("\\", "/")) for row, cell in enumerate(cells) if cell and with_masks}:
        pictures.add_masks(mask_files(masks, coding, next(iter(masks.values())).parent))
    if tested := table.column(TESTED_HEADING):
        pictures.tested = {row: cell.split(";") for row, cell in enumerate(tested)}
    return pictures


def _of_coco(path: Path, coding: Coding, with_masks: bool) -> Pictures:
    names, masks = read_coco(path, coding)
    pictures = Pictures(path, names, files_near(path, names), coding)
    pictures.add_masks(masks if with_masks else {})
    return pictures


def _voc_part(listing: Path, files: Sequence[str]) -> list[str]:
    """Those of the pictures that a file of ImageSets/Segmentation names."""
    by_stem = {stem_of(file): file for file in files}
    stems = [line.strip().lower() for line in read_text(listing).splitlines() if line.strip()]
    if missing := [stem for stem in stems if stem not in by_stem]:
        raise InputError(f"{listing}: names {first_few(missing, 3)}, which JPEGImages lacks.")
    return [by_stem[stem] for stem in stems]


def _voc_listing(folder: Path) -> Path | None:
    listings = sorted(folder.glob("ImageSets/Segmentation/*.txt"))
    if len(listings) > 1:
        raise InputError(f"{folder}: holds several parts. Give the file of one, such as {listings[-1]}.")
    return next(iter(listings), None)


def _masks_among(files: Sequence[str]) -> list[str]:
    """Those that are named as another of the files is, with an ending such as _mask."""
    stems = set(map(stem_of, files))
    shortened = (MASK_ENDING.subn("", stem_of(file)) for file in files)
    return [file for file, (stem, endings) in zip(files, shortened) if endings and stem in stems]


def _of_folder(folder: Path, coding: Coding, with_masks: bool, listing: Path | None = None) -> Pictures:
    root = _subfolder(folder, _PICTURE_FOLDERS) or folder
    files = list_files(root, Images.suffixes)
    if listing := listing or _voc_listing(folder):
        files = _voc_part(listing, files)
    refuse_several_splits(root, files)
    among_them = _masks_among(files)
    files = sorted(set(files) - set(among_them))
    mask_folder = next(filter(None, _masks_beside(root.resolve())), None)
    if root == folder and (stray := _subfolder(folder, _MASK_FOLDERS)):
        raise InputError(f"{folder}: has {stray.name}/, but no images/ beside it. Put the pictures there.")

    pictures = Pictures(listing or folder, files, [root / file for file in files], coding)
    if with_masks and (mask_folder or among_them):
        found = paired(files, mask_folder, tell=not listing) if mask_folder else paired(files, root, among_them)
        pictures.add_masks(mask_files(found, coding, mask_folder or root))
    return pictures


def _coco_in(folder: Path) -> Path | None:
    found = [*folder.glob("*.coco.json"), *folder.glob("annotations/*.json"), *folder.glob("annotations.json")]
    if len(found) > 1:
        raise InputError(f"{folder}: holds several COCO files. Give one of them, such as {found[0]}.")
    return next(iter(found), None)


def open_pictures(data: Any, coding: Coding, with_masks: bool = True) -> Pictures:
    """Without `with_masks`, no mask is opened."""
    if isinstance(data, Pictures):
        return data if with_masks else data.without_masks()
    if not isinstance(data, str | os.PathLike):
        raise InputError(
            "a segmenter's data is files. Give a folder with images/ and masks/, or a table of their paths."
        )
    path = Path(data).expanduser()
    if not path.exists():
        raise InputError(f"{path}: does not exist. Check the path.")
    if path.is_dir():
        run = run_around(path, "generate")
        is_suite = run is not None and run.folder == path
        if run and is_suite and not run.summary["failures"]:
            raise InputError(f"{path}: holds no tests, as the search found none. Give labelled pictures instead.")
        path = path / "tests.csv" if is_suite else _coco_in(path) or path
    if path.is_dir():
        return _of_folder(path, coding, with_masks)
    if path.suffix.lower() == ".json":
        return _of_coco(path, coding, with_masks)
    if path.parent.name == "Segmentation":
        return _of_folder(path.absolute().parents[2], coding, with_masks, path)
    if path.suffix.lower() not in (".csv", ".tsv", ".txt"):
        raise InputError(f"{path}: is no data for a segmenter. Give a folder, a table, or a COCO file.")
    return _of_table(read_manifest(path), coding, with_masks)


def read_answers(pictures: Pictures, labels: Any) -> dict[int, Mask]:
    """By row, the masks in the folders of `--labels`, such as CVAT's exports. A later one wins."""
    masks: dict[int, Mask] = {}
    for given in several(labels):
        if not isinstance(given, str | os.PathLike) or not (folder := Path(given).expanduser()).is_dir():
            raise InputError(f"--labels {given}: is not a folder of masks. Unzip the labelling tool's export there.")
        folder = _subfolder(folder, _MASK_FOLDERS) or folder
        masks |= mask_files(paired(pictures.ids, folder), pictures.coding, folder)
    return masks
