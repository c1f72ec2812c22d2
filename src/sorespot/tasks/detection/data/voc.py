"""Pascal VOC's XML files: one for each photo."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from sorespot.core import notices
from sorespot.core.data.files import splits_among
from sorespot.core.data.ids import Names
from sorespot.core.data.tables import read_text
from sorespot.core.errors import InputError, first_few
from sorespot.tasks.detection.boxes import CROWD, DIFFICULT, OBJECT, Boxes, as_xywh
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
        raise ValueError(f"it begins with <{root.tag}>. Export the labels as Pascal VOC, COCO or YOLO")
    return root


def _held_out_part(folder: Path) -> set[str] | None:
    """The names of its photos, where ImageSets/ parts them from the training photos."""
    train, *others = (folder / f"ImageSets/Main/{name}.txt" for name in ("train", "val", "test"))
    if not train.is_file() or not (listed := next(filter(Path.is_file, others), None)):
        return None
    notices.warn(f"{folder}: its part {listed.name} is used.")
    return {Path(line.strip()).name for line in read_text(listed).splitlines()}


def read_voc(folder: Path, annotations: Sequence[str], images: Sequence[str]) -> Listing:
    if len(splits := splits_among(annotations)) > 1:
        raise InputError(f"{folder}: holds several parts ({first_few(splits, 3)}). Give the folder of one of them.")
    photos = [name for name in images if not name.startswith("Segmentation")]
    if part := _held_out_part(folder):
        annotations, photos = ([name for name in names if Path(name).stem in part] for names in (annotations, photos))
    known, ids, wanted, sizes, objects = Names(photos), [], [], [], []
    for row, name in enumerate(annotations):
        with reading(folder / name, "a Pascal VOC annotation"):
            root = _parsed(folder / name)
            # Files get renamed in pairs, and the name inside is then stale.
            stem = name[: -len(".xml")].removeprefix("Annotations/")
            stated, own = (root.findtext("filename") or "").strip().replace("\\", "/"), known.rows(stem)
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
