"""Passes a run's files through Label Studio's and CVAT's own code. It runs in their environment, without a server.

Usage: labelling_tools.py RUN OUT [OLD_LABEL NEW_LABEL], where the first OLD_LABEL of each input is changed.
"""

import json
import shutil
import sys
import zipfile
from pathlib import Path

import datumaro
from label_studio_sdk.converter import Converter
from label_studio_sdk.label_interface import LabelInterface


def submitted(task, number, change, blind):
    """A labeller accepts what the task began with, but for the change. Two annotate the first task."""
    result = task["predictions"][0]["result"] if task.get("predictions") else blind
    lists = [one["value"].get("rectanglelabels") or one["value"]["choices"] for one in result]
    if change:
        next(names for names in lists if names == change[:1])[0] = change[1]
    notes = [{"id": 2 * number, "created_at": "2026", "result": result, "completed_by": 1}]
    if number == 1:
        notes.append({"id": 1, "created_at": "2025", "result": result, "completed_by": 2})
    return {"id": number, "data": task["data"], "annotations": notes}


def through_label_studio(folder, out, change):
    config = (folder / "config.xml").read_text()
    interface = LabelInterface(config)
    interface.validate()
    tasks = [task for file in sorted(folder.glob("*-tasks.json")) for task in json.loads(file.read_text())]
    for task in tasks:
        assert interface.validate_task({"data": task["data"]}), task["data"].keys()
        for prediction in task.get("predictions", ()):
            assert not (errors := interface.validate_prediction(prediction, return_errors=True)), errors
    blind = []
    if "Choices" in config:
        first = {"choices": interface.get_control("label").labels[:1]}
        blind = [{"from_name": "label", "to_name": "image", "type": "choices", "value": first}]
    done = out / "tasks.json"
    done.write_text(json.dumps([submitted(task, number, change, blind) for number, task in enumerate(tasks, 1)]))
    of_boxes = ["COCO", "COCO_WITH_IMAGES", "YOLO", "YOLO_WITH_IMAGES"] if "RectangleLabels" in config else []
    for form in ["JSON", "JSON_MIN", "CSV", *of_boxes]:
        converter = Converter(config, str(out), local_files_resolver=lambda name: str(folder / name))
        converter.convert(str(done), str(out / form), form, is_dir=False)


def as_cvat_imports(dataset, pictures, labels, change):
    """CVAT matches each item to a frame by its name, and each annotation to one of the task's labels."""
    frames = {picture.stem: picture for picture in pictures.iterdir()}
    names = [label["name"] for label in json.loads(labels.read_text())]
    theirs = dataset.categories()[datumaro.AnnotationType.label] if dataset else None
    notes = {stem: [] for stem in frames}
    for item in dataset or ():
        for note in item.annotations:
            assert note.label is not None, "annotation has no label"
            note.label = names.index(theirs[note.label].name)
            note.attributes = {}  # it keeps only those that the task declares
            notes[item.id].append(note)
        if change:
            in_order = sorted(item.annotations, key=lambda note: note.id)  # some Datumaros load them in reverse
            next(note for note in in_order if names[note.label] == change[0]).label = names.index(change[1])
    if not dataset:
        notes = {stem: [datumaro.Label(0)] for stem in frames}
    image = getattr(datumaro.Image, "from_file", datumaro.Image)
    items = [
        datumaro.DatasetItem(stem, media=image(path=str(frames[stem])), annotations=notes[stem]) for stem in frames
    ]
    return datumaro.Dataset.from_iterable(items, categories=names)


def through_cvat(run, out, change):
    if (run / "prelabels.json").exists():
        # CVAT's fork takes the file alone, and other Datumaros only in this layout.
        upload = out / "upload/annotations/instances_default.json"
        upload.parent.mkdir(parents=True)
        (out / "upload/images/default").mkdir(parents=True)
        shutil.copy(run / "prelabels.json", upload)
        dataset = datumaro.Dataset.import_from(str(upload), "coco_instances")
        task = as_cvat_imports(dataset, run / "label-studio/photos", run / "label-studio/cvat-labels.json", change)
        task.export(str(out / "CVAT"), "coco_instances")
        return
    dataset = None
    if (run / "cvat/tags.zip").exists():
        zipfile.ZipFile(run / "cvat/tags.zip").extractall(out / "upload")
        dataset = datumaro.Dataset.import_from(str(out / "upload"), "imagenet_txt")
    as_cvat_imports(dataset, run / "cvat/pictures", run / "cvat/labels.json", change).export(
        str(out / "CVAT"), "imagenet_txt"
    )
    shutil.make_archive(str(out / "CVAT"), "zip", out / "CVAT")


if __name__ == "__main__":
    run, out, *change = sys.argv[1:]
    Path(out).mkdir()
    through_cvat(Path(run).absolute(), Path(out).absolute(), change)
    through_label_studio(Path(run, "label-studio").absolute(), Path(out).absolute(), change)
