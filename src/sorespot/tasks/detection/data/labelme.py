"""LabelMe's JSON files: one for each photo."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from sorespot.core import notices
from sorespot.core.data.classes import loose_name
from sorespot.core.data.files import refuse_several_splits
from sorespot.core.data.ids import Names
from sorespot.core.data.tables import read_text
from sorespot.core.errors import first_few
from sorespot.tasks.detection.boxes import Boxes
from sorespot.tasks.detection.data.foreign import head_of
from sorespot.tasks.detection.data.layouts import box_around
from sorespot.tasks.detection.data.photos import Listing, class_name, numbered
from sorespot.tasks.whole_photos.listing import located, reading

_OUTLINES = ("rectangle", "polygon", "mask", "rotation", "oriented rectangle", "circle")
_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_IGNORED = "__ignore__"


def is_labelme(file: Path) -> bool:
    head = head_of(file)
    return '"shapes"' in head or '"imageData"' in head


def _objects(shapes: Sequence[Mapping[str, Any]], left_out: Counter[str]) -> list[tuple[str, list[float]]]:
    """Each one's class and box. Polygons of one class and one group are the parts of one object."""
    points: dict[tuple[str, str, int], list[Any]] = defaultdict(list)
    for at, shape in enumerate(shapes):
        kind = str(loose_name(shape.get("shape_type") or "polygon"))
        name = class_name(shape["label"])
        outline = np.array(shape["points"], float)
        if kind not in (*_OUTLINES, *_WITHOUT_AREA):
            raise ValueError(f'"{kind}" is no known shape_type')
        if name == _IGNORED or kind in _WITHOUT_AREA:
            left_out[name if name == _IGNORED else kind] += 1
            continue
        if kind == "circle":
            centre, rim = outline
            outline = centre + np.linalg.norm(rim - centre) * np.array([[-1], [1]])
        is_part = kind == "polygon" and shape.get("group_id") is not None
        points[(name, "group", shape["group_id"]) if is_part else (name, "shape", at)] += outline.tolist()
    return [(name, box_around(outline)) for (name, _, _), outline in points.items()]


def read_labelme(folder: Path, annotations: Sequence[str], images: Sequence[str]) -> Listing:
    refuse_several_splits(folder, annotations)
    known = Names(images)
    left_out = Counter[str]()
    wanted = []
    sizes = []
    objects = []
    for row, name in enumerate(annotations):
        with reading(folder / name, "a LabelMe file"):
            content = json.loads(read_text(folder / name))
            # Files get renamed in pairs, and the name inside is then stale.
            own = known.rows(name[: -len(".json")]) or known.rows(PurePosixPath(name).stem)
            stated = str(content.get("imagePath") or PurePosixPath(name).stem).replace("\\", "/")
            wanted.append(images[own[0]] if len(own) == 1 else stated)
            sizes.append([float(content.get(side) or 0) for side in ("imageWidth", "imageHeight")])
            objects += [(row, *one) for one in _objects(content["shapes"], left_out)]
    if left_out:
        kinds = first_few([f"{size:,} {kind}" for kind, size in left_out.most_common()], 4)
        notices.skip("shapes that are no object's outline", f"they are left out ({kinds})")
    files = located(wanted, folder, images, folder)
    found = [file.relative_to(folder).as_posix() if file.is_relative_to(folder) else file.name for file in files]
    labels, names = numbered([name for _, name, _ in objects])
    truth = Boxes.of([row for row, _, _ in objects], labels, [box for _, _, box in objects])
    return Listing(found, files, truth, names or None, np.array(sizes), lists_its_classes=False)
