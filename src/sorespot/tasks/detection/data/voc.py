"""Pascal VOC's XML files: one for each photo."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from sorespot.core import notices
from sorespot.core.data.files import list_files, refuse_several_splits
from sorespot.core.data.ids import Names, without_suffix
from sorespot.core.data.tables import read_text
from sorespot.core.errors import InputError, first_few
from sorespot.media.image import Images
from sorespot.tasks.detection.boxes import CROWD, DIFFICULT, OBJECT, Boxes, as_xywh
from sorespot.tasks.detection.data.foreign import refuse_foreign
from sorespot.tasks.detection.data.photos import Listing
from sorespot.tasks.whole_photos.listing import located, reading


def _text(element: ElementTree.Element, path: str) -> str:
    if not (text := (element.findtext(path) or "").strip()):
        raise KeyError(path)
    return text


def _kind(element: ElementTree.Element) -> int:
    def is_set(tag: str) -> bool:
        return (element.findtext(tag) or "").strip().lower() in ("1", "true")

    if is_set("iscrowd"):
        return CROWD
    return DIFFICULT if is_set("difficult") else OBJECT


def _parsed(path: Path) -> ElementTree.Element:
    root = ElementTree.fromstring(read_text(path).lstrip())
    for element in root.iter():
        element.tag = element.tag.lower()
    if root.tag != "annotation":
        refuse_foreign(path)
        raise ValueError(f"it begins with <{root.tag}>. Export the labels as Pascal VOC, COCO or YOLO")
    return root


def _listed(file: Path) -> set[str]:
    """The stems of the photos in a list."""
    lines = filter(None, map(str.strip, read_text(file).splitlines()))
    return {without_suffix(line.replace("\\", "/").rpartition("/")[2]) for line in lines}


def _held_out_part(folder: Path, annotated: set[str]) -> set[str] | None:
    """The stems of the held-out photos, or None where there are no ImageSets/ to part them from the training photos."""
    files = {
        name: file
        for place in ("ImageSets", "ImageSets/Main")
        for name in ("train", "trainval", "val", "test")
        if (file := folder / place / f"{name}.txt").is_file()
    }
    if not files:
        return None
    parts = {name: _listed(file) for name, file in files.items()}
    # A model may have been trained on trainval.txt, which holds val.txt.
    for name in ("test", "val") if "trainval" in parts else ("val", "test"):
        trained_on = parts.get("train", set()) | (parts.get("trainval", set()) if name == "test" else set())
        if (held_out := parts.get(name, set()) - trained_on) & annotated:
            notices.warn(f"{folder}: its part {name}.txt is used. For another, give that part's list.")
            if shared := sorted(parts[name] & trained_on):
                notices.skip("training photos", f"{len(shared):,} in {name}.txt are left out ({first_few(shared, 3)})")
            return held_out
    raise InputError(
        f"{folder}: its ImageSets list no labelled photos that are held out. Add a val.txt or a test.txt. "
        f"To test on another part, give its list, such as {next(iter(files.values()))}."
    )


def _below(names: Sequence[str], prefix: str) -> list[str]:
    return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]


def read_voc(folder: Path, annotations: Sequence[str], images: Sequence[str]) -> Listing:
    """The held-out part of a data set, which may lie further down, as in VOCdevkit/VOC2007."""
    refuse_several_splits(folder, annotations)
    roots = sorted({name.rpartition("Annotations/")[0] for name in annotations})
    if with_lists := [root for root in roots if root and (folder / root / "ImageSets").is_dir()]:
        if len(roots) > 1:
            shown = first_few([root.rstrip("/") or "." for root in roots], 3)
            raise InputError(f"{folder}: holds several data sets ({shown}). Give the folder of one of them.")
        return read_voc(folder / with_lists[0], _below(annotations, with_lists[0]), _below(images, with_lists[0]))
    return _read_part(folder, annotations, images, _held_out_part(folder, {Path(name).stem for name in annotations}))


def read_voc_part(path: Path) -> Listing:
    """The photos of one list under ImageSets/."""
    folder = next(parent.parent for parent in path.absolute().parents if parent.name == "ImageSets")
    if not (part := _listed(path)):
        raise InputError(f"{path}: lists no photos.")
    return _read_part(folder, list_files(folder, {".xml"}), list_files(folder, Images.suffixes), part)


class _Object(NamedTuple):
    name: str
    corners: list[float]
    kind: int


class _Annotation(NamedTuple):
    """What one XML file says."""

    id: str
    photo: str
    """The name to find its file by."""
    size: list[float]
    objects: list[_Object]


def _object(element: ElementTree.Element) -> _Object:
    corners = [float(_text(element, f"bndbox/{tag}").replace(",", ".")) for tag in ("xmin", "ymin", "xmax", "ymax")]
    return _Object(_text(element, "name"), corners, _kind(element))


def _annotation(folder: Path, name: str, photos: Sequence[str], known: Names) -> _Annotation:
    with reading(folder / name, "a Pascal VOC annotation"):
        root = _parsed(folder / name)
        # Files get renamed in pairs, and the name inside is then stale. So the XML file's own name comes first.
        stem = name[: -len(".xml")].removeprefix("Annotations/")
        stated = (root.findtext("filename") or "").strip().replace("\\", "/")
        namesakes = known.rows(stem)
        photo = photos[namesakes[0]] if len(namesakes) == 1 else stated or stem
        is_stated_right = stated and Path(stated).name == Path(photo).name
        return _Annotation(
            id=stated if is_stated_right else Path(photo).name,
            photo=photo,
            size=[float(root.findtext(f"size/{side}") or 0) for side in ("width", "height")],
            objects=[_object(element) for element in root.findall("object")],
        )


def _boxes(annotations: Sequence[_Annotation]) -> tuple[Boxes | None, list[str] | None]:
    """All the objects, and the names of their classes in alphabetical order. None for both where there are none."""
    objects = [one for annotation in annotations for one in annotation.objects]
    if not objects:
        return None, None
    rows = [row for row, annotation in enumerate(annotations) for _ in annotation.objects]
    names = sorted({one.name for one in objects})
    position = {name: place for place, name in enumerate(names)}
    labels = [position[one.name] for one in objects]
    xywh = as_xywh(np.array([one.corners for one in objects]), "xyxy")
    return Boxes.of(rows, labels, xywh, kind=[one.kind for one in objects]), names


def _read_part(folder: Path, xml_files: Sequence[str], images: Sequence[str], part: set[str] | None) -> Listing:
    """The photos whose stems are in `part`, or without one, all that have an XML file."""
    photos = [name for name in images if not name.startswith("Segmentation")]
    if part:
        xml_files = [name for name in xml_files if Path(name).stem in part]
        photos = [name for name in photos if Path(name).stem in part]
        if gone := sorted(part - {Path(name).stem for name in (*xml_files, *photos)}):
            notices.skip("listed photos", f"{len(gone):,} have no file and no labels ({first_few(gone, 3)})")
    known = Names(photos)
    annotations = [_annotation(folder, name, photos, known) for name in xml_files]

    wanted = [one.photo for one in annotations]
    files = located(wanted, folder, photos, folder)
    listed = set(files)
    if bare := [name for name in photos if folder / name not in listed]:
        notices.skip("photos without an XML file", f"{len(bare):,} are left out as unlabelled ({first_few(bare, 3)})")

    ids = [one.id for one in annotations]
    if len(set(ids)) < len(ids):
        ids = wanted
    truth, names = _boxes(annotations)
    return Listing(ids, files, truth, names, np.array([one.size for one in annotations]), lists_its_classes=False)
