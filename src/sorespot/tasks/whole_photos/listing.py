"""Finding the photos that a file of labels lists."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sorespot.core.data.files import list_files
from sorespot.core.data.ids import Names
from sorespot.core.errors import InputError
from sorespot.media.image import Images


def located(listed: Sequence[str], root: Path, images: Sequence[str], where: Path) -> list[Path]:
    """Files that are listed by their path on another machine, or by their name alone, among the `images` of `root`."""
    known = Names(images)
    files = []
    for name in listed:
        parts = name.replace("\\", "/").split("/")
        rows = next(filter(None, (known.rows("/".join(parts[start:])) for start in range(len(parts)))), [])
        if len(rows) > 1:
            raise InputError(f'{where}: "{name}" could be {images[rows[0]]} or {images[rows[1]]}. Move one away.')
        files.append(root / (images[rows[0]] if rows else name))
    return files


def files_near(path: Path, listed: Sequence[str]) -> list[Path]:
    """The photos that a file lists. Exports keep them beside it, in images/, or in a folder beside its own."""
    root = path.absolute().parent
    split = path.stem.partition("_")[2]
    folders = [root, root / "images", root / path.stem, root / "data"]
    if root.name.lower() == "annotations":
        root = root.parent
        folders += [root / "images" / split, root / split, root / "images", root]
    elif root.name.lower() in ("data", "labels") and not list_files(root, Images.suffixes):
        folders.append(root.parent / "images")
    for folder in folders:
        if all((folder / name).is_file() for name in listed[:: max(1, len(listed) // 20)]):
            return [folder / name for name in listed]
    return located(listed, root, list_files(root, Images.suffixes), path)


@contextmanager
def reading(path: Path, form: str) -> Iterator[None]:
    """Inside it, a value that is missing or of the wrong kind is the file's fault."""
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{path}: not {form}: {error} is missing.") from error
    except (ValueError, TypeError, AttributeError, SyntaxError, OverflowError, RecursionError) as error:
        raise InputError(f"{path}: not {form}: {error}.") from error
