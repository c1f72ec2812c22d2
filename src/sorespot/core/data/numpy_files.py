"""Reading .npy and .npz files of any size."""

import shutil
import tempfile
import weakref
import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from sorespot.core.errors import InputError, first_line

MAX_UNPACKED_BYTES = 200 * 2**30
SUITE_KEYS = ("x", "y", "id", "seed_id")
_IN_MEMORY_BYTES = 128 * 2**20
_CORRUPT = (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class DiskArray:
    """An array inside a file. It is mapped afresh for each read, so no pages stay resident."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran: bool

    def __getitem__(self, rows: Any) -> np.ndarray:
        mapped = np.memmap(self.path, self.dtype, "r", self.offset, self.shape, "F" if self.fortran else "C")
        return np.array(mapped[rows])


def read_arrays(path: Path) -> tuple[np.ndarray | DiskArray, np.ndarray | None, np.ndarray | None]:
    """x, y and id. Nothing is unpickled."""
    try:
        if path.suffix.lower() == ".npy":
            return _on_disk(path, 0), None, None
        with zipfile.ZipFile(path) as archive:
            members = {member.filename.lower().removesuffix(".npy"): member for member in archive.infolist()}
            if sum(member.file_size for member in members.values()) > MAX_UNPACKED_BYTES:
                raise InputError(f"{path}: unpacks to over {MAX_UNPACKED_BYTES >> 30} GB. Save x as .npy.")
            if "x" not in members:
                raise InputError(
                    f"{path}: has no array named x, only {', '.join(members) or 'nothing'}. "
                    "Save it with numpy.savez(file, x=inputs, y=labels)."
                )
            y, ids = (_whole(archive, members[key]) if key in members else None for key in ("y", "id"))
            return _inputs(path, archive, members["x"]), y, ids
    except InputError:
        raise
    except _CORRUPT as error:
        raise InputError(
            f"{path}: cannot be read ({first_line(error)}). "
            "Save it again with NumPy, as plain numbers and strings, not Python objects."
        ) from error


def further_arrays(path: Path, count: int) -> dict[str, np.ndarray]:
    """The other arrays of a readable file that have one plain value for each row."""
    if path.suffix.lower() != ".npz":
        return {}
    found = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            with suppress(*_CORRUPT), archive.open(member) as file:  # pickled, or no array
                if _header(file, member.file_size)[0] == (count,):
                    found[member.filename.removesuffix(".npy")] = _whole(archive, member)
    return found


def holds_tests(path: Path) -> bool:
    """Whether a readable file is a suite's tests.npz, under any name."""
    if path.suffix.lower() != ".npz":
        return False
    with zipfile.ZipFile(path) as archive:
        return {f"{key}.npy" for key in SUITE_KEYS} <= set(archive.namelist())


def _whole(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    with archive.open(member) as file:
        _header(file, member.file_size)
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


def _inputs(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray | DiskArray:
    if member.file_size <= _IN_MEMORY_BYTES:
        return _whole(archive, member)
    if member.compress_type == zipfile.ZIP_STORED:
        name_and_extra = np.fromfile(path, "<u2", 2, offset=member.header_offset + 26)
        return _on_disk(path, member.header_offset + 30 + int(name_and_extra.sum()))
    # A compressed stream cannot be read out of order, so it is unpacked to disk once.
    scratch = Path(tempfile.mkdtemp(prefix="sorespot-"))
    try:
        if shutil.disk_usage(scratch).free < member.file_size:
            raise InputError(
                f"{path}: unpacks to {member.file_size / 2**30:.1f} GB, more than is free in {scratch.parent}. "
                "Set TMPDIR to a larger disk, or save x as .npy."
            )
        array = _on_disk(Path(archive.extract(member, scratch)), 0)
    except BaseException:
        shutil.rmtree(scratch, ignore_errors=True)
        raise
    weakref.finalize(array, shutil.rmtree, scratch, ignore_errors=True)
    return array


def _header(file: IO[bytes], end: int) -> tuple[tuple[int, ...], bool, np.dtype]:
    formats = np.lib.format
    read = formats.read_array_header_1_0 if formats.read_magic(file) == (1, 0) else formats.read_array_header_2_0
    shape, fortran, dtype = read(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which could run code")
    if file.tell() + np.prod(shape, dtype=float) * dtype.itemsize > end:
        raise ValueError("it is cut short")
    return shape, fortran, dtype


def _on_disk(path: Path, start: int) -> DiskArray:
    with path.open("rb") as file:
        file.seek(start)
        shape, fortran, dtype = _header(file, path.stat().st_size)
        return DiskArray(path.resolve(), file.tell(), shape, dtype, fortran)
