"""Writing a run folder in one step, and reading one back."""

import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from sorespot import store
from sorespot.data.entries import entries
from sorespot.errors import InputError

FORMAT = 1
Files = Iterable[tuple[str, bytes]]

_CHECKSUMS = "checksums.json"
_ANSWERS = "labelled.csv"
_LITTER = (".DS_Store", "Thumbs.db")


def new_folder(command: str) -> Path:
    stem = f"{command}-{datetime.now():%Y%m%d-%H%M%S}"
    names = (Path("sorespot-runs", stem if number == 1 else f"{stem}-{number}") for number in count(1))
    return next(path for path in names if not path.exists())


def check_free(folder: Path, overwrite: bool) -> None:
    """Refuse now, before the work, whatever would be refused after it."""
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            if not overwrite:
                raise InputError(f"{folder}: already holds something. Choose another --out, or add --overwrite.")
            _check_untouched(folder)
        tempfile.TemporaryFile(dir=next(p for p in folder.resolve().parents if p.exists())).close()
    except OSError as error:
        raise _unwritable(folder, error) from error


def _unwritable(folder: Path, error: OSError) -> InputError:
    return InputError(f"{folder}: cannot be written ({error.strerror}). Nothing was changed; choose another place.")


def _check_untouched(folder: Path) -> None:
    try:
        written = dict(json.loads((folder / _CHECKSUMS).read_bytes()))
    except (OSError, ValueError, TypeError):
        raise InputError(f"{folder}: is not a run folder, so it is not replaced. Choose another --out.") from None
    for path in folder.rglob("*"):
        name = path.relative_to(folder).as_posix()
        if (
            name == _CHECKSUMS
            or path.name in _LITTER
            or "__pycache__" in name
            or (path.is_dir() and not path.is_symlink())
        ):
            continue
        if name not in written or store.file_fingerprint(path) != written[name]:
            raise InputError(
                f"{path}: was {'changed' if name in written else 'added'} after the run, and may hold your answers. "
                "Choose another --out, or move it away."
            )


def _check_answers_kept(old: Path, new: Path) -> None:
    def answers(folder: Path) -> set[tuple[str, str]]:
        return {(e.id, e.label) for e in entries(folder / _ANSWERS)} if (folder / _ANSWERS).exists() else set()

    if answers(old) - answers(new):
        raise InputError(
            f"{old / _ANSWERS}: holds answers that this run lacks. Add it to --labels, or choose another --out."
        )


def write_folder(folder: Path, files: Files, overwrite: bool = False) -> None:
    check_free(folder, overwrite)
    target = folder.resolve()
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.draft")
    try:
        checksums = {}
        for name, content in files:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(content)
            checksums[name] = hashlib.sha256(content).hexdigest()[:32]
        (draft / _CHECKSUMS).write_text(json.dumps(checksums, indent=0))
        check_free(folder, overwrite)
        _check_answers_kept(folder, draft)
        _swap(draft, target)
    except OSError as error:
        raise _unwritable(folder, error) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _swap(draft: Path, target: Path) -> None:
    # Killed between the two renames, the earlier run is still there, in plain sight.
    earlier = target.with_name(f"{target.name}.replaced-{uuid.uuid4().hex[:8]}")
    standing_in_it = target == Path.cwd()
    try:
        if target.exists():
            target.rename(earlier)
        draft.rename(target)
    finally:
        if earlier.exists() and not target.exists():
            earlier.rename(target)
        shutil.rmtree(earlier, ignore_errors=True)
        if standing_in_it:
            os.chdir(target)


def write_file(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise _unwritable(path, error) from error


def json_bytes(content: object) -> bytes:
    return (json.dumps(content, indent=2, allow_nan=False) + "\n").encode()


@dataclass(frozen=True)
class Run:
    folder: Path
    summary: dict[str, Any]

    @property
    def command(self) -> str:
        return str(self.summary["command"])

    def json(self, name: str) -> Any:
        try:
            return json.loads((self.folder / name).read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"{self.folder / name}: is missing or damaged. Restore it, or run again.") from error


def read_run(folder: str | os.PathLike[str], *commands: str) -> Run:
    path = Path(folder).expanduser()
    if not (path / "summary.json").is_file():
        raise InputError(f"{path}: is not a run folder: it has no summary.json. Give the --out of an earlier command.")
    summary = Run(path, {}).json("summary.json")
    if not isinstance(summary, dict) or not isinstance(summary.get("format"), int):
        raise InputError(f"{path / 'summary.json'}: was not written by sorespot. Give the --out of an earlier command.")
    if summary["format"] > FORMAT:
        raise InputError(f"{path}: was written by a newer sorespot (format {summary['format']}). Upgrade to read it.")
    if summary.get("command") not in commands:
        raise InputError(f"{path}: is a run of {summary.get('command')}. Give a run of {' or '.join(commands)}.")
    return Run(path, summary)
