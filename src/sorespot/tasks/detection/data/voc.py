"""Pascal VOC's XML files: one for each photo."""

from collections.abc import Sequence
from pathlib import Path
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
from sorespot.tasks.detection.data.photos import Listing, located, reading


def _text(element: ElementTree.Element, path: str) -> str:
    if not (text := (element.findtext(path) or "").strip()):
        raise KeyError(path)
    return text


def _kind(element: ElementTree.Element) -> int:
    def is_set(tag: str) -> bool:
        return (element.findtext(tag) or "").strip().lower() in ("1", "true")

    return CROWD if is_set("iscrowd") else DIFFICULT if is_set("difficult") else OBJECT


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
    """The stems of its photos, where ImageSets/ parts them from the training photos."""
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
    """The data set may lie further down, as in VOCdevkit/VOC2007."""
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


def _read_part(folder: Path, annotations: Sequence[str], images: Sequence[str], part: set[str] | None) -> Listing:
    photos = [name for name in images if not name.startswith("Segmentation")]
    if part:
        annotations = [name for name in annotations if Path(name).stem in part]
        photos = [name for name in photos if Path(name).stem in part]
        if gone := sorted(part - {Path(name).stem for name in (*annotations, *photos)}):
            notices.skip("listed photos", f"{len(gone):,} have no file and no labels ({first_few(gone, 3)})")
    known = Names(photos)
    ids = []
    wanted = []
    sizes = []
    objects = []
    for row, name in enumerate(annotations):
        with reading(folder / name, "a Pascal VOC annotation"):
            root = _parsed(folder / name)
            # Files get renamed in pairs, and the name inside is then stale.
            stem = name[: -len(".xml")].removeprefix("Annotations/")
            stated = (root.findtext("filename") or "").strip().replace("\\", "/")
            own = known.rows(stem)
            wanted.append(photos[own[0]] if len(own) == 1 else stated or stem)
            ids.append(stated if stated and Path(stated).name == Path(wanted[-1]).name else Path(wanted[-1]).name)
            sizes.append([float(root.findtext(f"size/{side}") or 0) for side in ("width", "height")])
            for one in root.findall("object"):
                corners = [
                    float(_text(one, f"bndbox/{tag}").replace(",", ".")) for tag in ("xmin", "ymin", "xmax", "ymax")
                ]
                objects.append((row, _text(one, "name"), corners, _kind(one)))
    files = located(wanted, folder, photos, folder)
    listed = set(files)
    if bare := [name for name in photos if folder / name not in listed]:
        notices.skip("photos without an XML file", f"{len(bare):,} are left out as unlabelled ({first_few(bare, 3)})")
    names = {name: place for place, name in enumerate(sorted({name for _, name, *_ in objects}))}
    rows, labels, boxes, kinds = zip(*objects) if objects else ((),) * 4
    truth = Boxes.of(rows, [names[name] for name in labels], as_xywh(np.reshape(boxes, (-1, 4)), "xyxy"), kind=kinds)
    return Listing(
        ids if len(set(ids)) == len(ids) else wanted,
        files,
        truth if objects else None,
        list(names) or None,
        np.array(sizes),
        lists_its_classes=False,
    )
