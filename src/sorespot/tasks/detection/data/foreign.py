"""Forms of labels that are not read: each is named, with the way round."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from sorespot.core import notices
from sorespot.core.data.files import list_files
from sorespot.core.errors import InputError, first_few

_EXPORT = "Export the labels as COCO instead"
_TO_TABLE = "Write a CSV file with filename,class,xmin,ymin,xmax,ymax"
_HEAD = 20_000  # bytes that show a file's form
_LOOKED_AT = 50  # files of each kind in a folder
_BY_SUFFIX = {
    **dict.fromkeys(
        (".tfrecord", ".tfrecords", ".record"), ("a TFRecord", "Give the CSV, VOC or COCO files that it was made from")
    ),
    ".parquet": ("a Parquet table", f"Save its photos as files. {_TO_TABLE}"),
    ".mat": ("a MATLAB file", _TO_TABLE),
    ".odgt": ("CrowdHuman's ODGT", _TO_TABLE),
    ".manifest": ("a SageMaker manifest", _TO_TABLE),
}
_BY_CONTENT = {
    r"<annotations>": ("CVAT's own XML", "In CVAT, export the labels as COCO 1.0"),
    r"_via_|shape_attributes": ("an export of the VGG Image Annotator (VIA)", _EXPORT),
    r'"annotations?"\s*:\s*\[\s*\{[^{}]*"coordinates"': ("CreateML's JSON", _TO_TABLE),
    r'"classTitle"': ("Supervisely's JSON", _EXPORT),
    r'"box2d"': ("BDD100K's JSON", _TO_TABLE),
    r'"dm_format_version"': ("Datumaro's JSON", _EXPORT),
    r'"asset"\s*:[\s\S]*"regions"': ("VoTT's JSON", "In VoTT, export the labels as Pascal VOC or CSV"),
    r'"data_row"': ("Labelbox's JSON", _TO_TABLE),
    r'"file_name".*"objects"\s*:': ("a Hugging Face metadata.jsonl", _TO_TABLE),
    r"(?m)^[A-Za-z_]+( -?[\d.]+){14,15}\s*$": ("KITTI's text", _TO_TABLE),
    r"(?m)^([\d.]+ ){8}[a-z-]+ \d\s*$": ("DOTA's text", _TO_TABLE),
}
_TEXT_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".txt", ".xml")
_OF_BOXES = re.compile(r'bbox|bounding_?box|x_?min|"(box|boxes|points|polygon)"|\.(jpe?g|png) \d+,\d+,', re.IGNORECASE)
_OF_PREDICTIONS = re.compile(r"score|\bconf(idence)?\b|predictionstring", re.IGNORECASE)
_OF_STRINGS = re.compile(r"(prediction|boxes)_?string", re.IGNORECASE)
_NUMBERS = re.compile(r"\s*\S+([ ,]+-?[\d.]+){4}")


def head_of(file: Path) -> str:
    """Its first few pages, in which only ASCII is sure to be right."""
    try:
        with file.open("rb") as stream:
            return stream.read(_HEAD).replace(b"\0", b"").decode(errors="ignore")
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}. Check the path.") from error


def refuse_foreign(file: Path) -> None:
    """If it is in a form that is known, and not read."""
    found = _BY_SUFFIX.get(file.suffix.lower())
    if not found and file.suffix.lower() in _TEXT_SUFFIXES:
        head = head_of(file)
        found = next((form for mark, form in _BY_CONTENT.items() if re.search(mark, head)), None)
    if found:
        form, way_round = found
        raise InputError(f"{file}: is {form}, which is not read. {way_round}.")


def _refuse_labels(file: Path, stems: Collection[str]) -> None:
    refuse_foreign(file)
    head = head_of(file)
    if file.suffix.lower() == ".txt" and file.stem in stems and _NUMBERS.match(head):
        raise InputError(
            f"{file}: looks like a photo's labels, but is not where YOLO's are. "
            "Put such files beside their photos, or in labels/ beside images/."
        )
    if _OF_BOXES.search(head) and not _OF_PREDICTIONS.search(head):
        raise InputError(f"{file}: seems to hold boxes, in a form that is not read. {_TO_TABLE}, or give COCO JSON.")


def refuse_unread_table(file: Path) -> None:
    """Of one that would pass for facts about the photos."""
    refuse_foreign(file)
    if _OF_BOXES.search(header := head_of(file).partition("\n")[0]) or _OF_STRINGS.search(header):
        raise InputError(f"{file}: seems to hold boxes, under headings that are not read. {_TO_TABLE}.")


def refuse_unread(folder: Path, photos: Sequence[Path]) -> None:
    """Where no labels were found in a folder, none of its files may look like labels."""
    names = list_files(folder, {*_BY_SUFFIX, *_TEXT_SUFFIXES})
    stems = {photo.stem for photo in photos}
    for suffix in (*_BY_SUFFIX, *_TEXT_SUFFIXES):
        for name in [name for name in names if name.lower().endswith(suffix)][:_LOOKED_AT]:
            _refuse_labels(folder / name, stems)
    if names:
        notices.skip(f"other files in {folder.resolve().name}", f"no labels were read from {first_few(names, 3)}")
