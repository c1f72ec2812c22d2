"""Finding the held-out photos of a YOLO data set, whose paths are often those of another machine."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path, PurePosixPath

import platformdirs

from sorespot.core import notices
from sorespot.core.data.files import is_split, list_files
from sorespot.core.data.tables import read_text
from sorespot.core.errors import InputError
from sorespot.media.image import Images
from sorespot.tasks.detection.data.yolo_config import VALIDATION_KEYS, Config, config_in, is_darknets

_SPLIT_WITHIN = 2
"""A path's last folders, of which one may say which part it is: valid/images, or images/val."""
_MOST_LEVELS = 6  # from a part's folder up to its data.yaml


def _posix(text: str) -> PurePosixPath:
    return PurePosixPath(text.replace("\\", "/"))


def _tails(path: PurePosixPath) -> list[PurePosixPath]:
    """The path without more and more of its first folders, but never without the one that names its part."""
    parts = path.parts
    splits = [at for at in range(len(parts))[-_SPLIT_WITHIN:] if is_split(parts[at])]
    return [PurePosixPath(*parts[start:]) for start in range(1, min(splits, default=len(parts)) + 1)]


def _datasets_folder() -> Path:
    """Where Ultralytics keeps data sets on this machine."""
    settings = platformdirs.user_config_path("Ultralytics", appauthor=False, roaming=True) / "settings.json"
    with suppress(OSError, ValueError, LookupError, TypeError):
        return Path(json.loads(settings.read_bytes())["datasets_dir"])
    return Path.cwd() / "datasets"


def _the_one(places: Iterable[Path], entry: str, config: Config) -> Path | None:
    """The one that exists."""
    found = {place.resolve(): place for place in places if place.exists()}
    if len(found) > 1:
        first, second, *_ = found
        raise InputError(f'{config.file}: "{entry}" could be {first} or {second}. Set its path to the one meant.')
    return next(iter(found.values()), None)


def _stated_roots(config: Config) -> list[Path]:
    """Its `path`: from its own folder, and as Ultralytics reads it, from the current one or that of its data sets."""
    root = Path(_posix(config.root)).expanduser()
    own = config.file.absolute().parent / root
    if not config.root:
        return [own]
    return [own, Path.cwd() / root if root.exists() else _datasets_folder() / root]


def _guessed_roots(config: Config) -> list[Path]:
    """Its own folder, and those near it that end as its `path` does."""
    folder = config.file.absolute().parent
    stated = _posix(config.root)
    endings = [tail for tail in (stated, *_tails(stated)) if tail.name and not tail.is_absolute()]
    near = [folder, folder / "datasets", folder.parent, folder.parent / "datasets"]
    return [folder, *(place / ending for place in near for ending in endings)]


def _as_stated(entry: str, config: Config) -> Path | None:
    """As Ultralytics reads it. Roboflow writes ../valid/images for a folder that lies beside the file."""
    path = _posix(entry)
    names = [path, PurePosixPath(path.as_posix().removeprefix("../"))]
    found = (_the_one((root / name for root in _stated_roots(config)), entry, config) for name in names)
    return next(filter(None, found), None)


def _as_moved(entry: str, config: Config) -> Path | None:
    """Where the data set lies elsewhere than its file says. A bare "images" could be any part's, and is no match."""
    path = _posix(entry)
    roots = [*filter(Path.is_dir, _stated_roots(config)[:1]), *_guessed_roots(config)]
    folder = config.file.absolute().parent
    for name in (path, *(tail for tail in _tails(path) if tail.as_posix().lower() not in (".", "images"))):
        places = [root / name for root in roots]
        if name.parts[:1] == (folder.name,):
            places.append(folder.parent / name)
        if found := _the_one(places, entry, config):
            return found
    return None


def _holds_any(place: Path, entries: Iterable[str], config: Config) -> bool:
    found = (_as_stated(entry, config) or _as_moved(entry, config) for entry in entries)
    return any(one and one.resolve().is_relative_to(place.resolve()) for one in found)


def _holds_training_photos(place: Path, config: Config) -> bool:
    return _holds_any(place, config.parts.get("train", ()), config)


def config_listing(folder: Path) -> Config | None:
    """The data.yaml above a folder that has it as one of its parts."""
    for place in folder.parents[:_MOST_LEVELS]:
        with suppress(InputError, OSError):  # a file up there may be anything
            if (config := config_in(place)) and _holds_any(folder, chain(*config.parts.values()), config):
                return config
    return None


def _place(key: str, entry: str, config: Config) -> Path:
    if stated := _as_stated(entry, config):
        return stated
    moved = _as_moved(entry, config)
    if moved and (entry in config.parts.get("train", ()) or not _holds_training_photos(moved, config)):
        return moved
    under = f' under its path, "{config.root}", nor beside it' if config.root else ""
    raise InputError(f'{config.file}: its {key}, "{entry}", does not exist{under}. Give paths from the file\'s folder.')


def _held_out_key(config: Config) -> str:
    key = next((key for key in VALIDATION_KEYS if key in config.parts), "test")
    if not config.parts.get(key):
        line = "valid = data/valid.txt" if is_darknets(config.file.name) else "val: images/val"
        raise InputError(
            f"{config.file}: names no held-out photos under val. Add a line such as: {line}. "
            "To test on another part, give that part's folder."
        )
    return key


def listed_photos(listing: Path, roots: Sequence[Path] = ()) -> list[Path]:
    """Those in a text file. All of one folder there are in one folder here, so a photo that is gone stays gone."""
    paths = [_posix(line.strip()) for line in read_text(listing).splitlines() if line.strip()]
    names: dict[PurePosixPath, list[str]] = defaultdict(list)
    for path in paths:
        names[path.parent].append(path.name)

    def places(folder: PurePosixPath) -> Iterator[Path]:
        bases = (listing.parent, *roots)
        yield from (base / folder for base in (*bases, Path.cwd()))
        yield from (base / tail for tail in _tails(folder) for base in bases)

    def here(folder: PurePosixPath) -> Path:
        holding = (place for place in places(folder) if any((place / name).is_file() for name in names[folder]))
        return next(holding, listing.parent / folder)

    folders = {folder: here(folder) for folder in names}
    files = [folders[path.parent] / path.name for path in paths]
    if files and not any(map(Path.is_file, files)):
        raise InputError(f'{listing}: "{paths[0]}" does not exist, nor does any other. Give paths from its folder.')
    return files


def held_out_photos(config: Config) -> list[Path]:
    """Those under val, or under test where it has no such key. The training photos never stand in."""
    key = _held_out_key(config)
    files: list[Path] = []
    for entry in config.parts[key]:
        place = _place(key, entry, config)
        if place.is_dir():
            photos = [place / name for name in list_files(place, Images.suffixes, tell=True)]
        else:
            photos = listed_photos(place, [*_stated_roots(config), *_guessed_roots(config)])
        if not photos:
            raise InputError(f'{config.file}: its {key}, "{entry}", has no photos. Put the held-out photos there.')
        if _holds_training_photos(place, config):
            notices.skip(
                "held-out photos", f"the {key} of {config.file} has its training photos, which flatter a model"
            )
        files += photos
    if any(entries and entries != config.parts[key] for entries in config.parts.values()):
        notices.warn(f'{config.file}: its part "{key}" is used. For another, give that part\'s folder.')
    return files
