"""Writing a run folder in one step, and reading one back."""

import hashlib
import json
import os
import shutil
import signal
import tempfile
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import filelock

from sorespot.core import notices, store
from sorespot.core.data.entries import entries
from sorespot.core.errors import InputError
from sorespot.core.model import Subject

FORMAT = 2
RUNS = "sorespot-runs"
Files = Iterable[tuple[str, bytes]]

_CHECKSUMS = "checksums.json"
_ANSWERS = "labelled.csv"
_LITTER = (".DS_Store", "Thumbs.db")


def new_folder(command: str) -> Path:
    """The random ending keeps apart runs that start in the same second."""
    return Path(RUNS, f"{command}-{datetime.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:6]}")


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


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ctrl-C takes effect after the block."""
    handler = signal.getsignal(signal.SIGINT)
    if handler is None or threading.current_thread() is not threading.main_thread():
        yield  # Python raises no KeyboardInterrupt here
        return
    pressed = threading.Event()
    signal.signal(signal.SIGINT, lambda *_: pressed.set())
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if pressed.is_set():
            signal.raise_signal(signal.SIGINT)


@contextmanager
def _draft_for(target: Path) -> Iterator[Path]:
    """A place to write beside `target`. Its lock dies with its process, which shows later runs what to clear away."""
    target.parent.mkdir(parents=True, exist_ok=True)
    for left in list(target.parent.glob(".*.sorespot-draft/draft")):
        with suppress(OSError), filelock.FileLock(left.with_name("lock"), timeout=0):
            shutil.rmtree(left.parent)
    holder = Path(tempfile.mkdtemp(".sorespot-draft", ".", target.parent))
    try:
        with filelock.FileLock(holder / "lock"):
            yield holder / "draft"
    finally:
        with _uninterrupted():
            shutil.rmtree(holder, ignore_errors=True)


def write_folder(folder: Path, files: Files, overwrite: bool = False) -> None:
    check_free(folder, overwrite)
    target = folder.resolve()
    try:
        with _draft_for(target) as draft:
            checksums = {}
            for name, content in files:
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_bytes(content)
                checksums[name] = hashlib.sha256(content).hexdigest()[:32]
            (draft / _CHECKSUMS).write_text(json.dumps(checksums, indent=0))
            check_free(folder, overwrite)
            _check_answers_kept(folder, draft)
            with _uninterrupted():
                _swap(draft, target)
    except OSError as error:
        raise _unwritable(folder, error) from error


def _swap(draft: Path, target: Path) -> None:
    # Killed between the renames, the earlier run is still there, in plain sight.
    earlier = target.with_name(f"{target.name}.replaced-{uuid.uuid4().hex[:8]}")
    moves = [(target, earlier), (draft, target)] if target.exists() else [(draft, target)]
    if target == Path.cwd():  # Windows lets nobody rename a folder that a program stands in
        earlier.mkdir()
        moves = [(path, to / path.name) for of, to in ((target, earlier), (draft, target)) for path in of.iterdir()]
    with ExitStack() as undo:
        for old, new in moves:
            old.rename(new)
            undo.callback(new.rename, old)
        undo.pop_all()
    shutil.rmtree(earlier, ignore_errors=True)


def write_file(path: Path, content: bytes) -> None:
    try:
        with _draft_for(path) as draft:
            draft.write_bytes(content)
            draft.replace(path)
    except OSError as error:
        raise _unwritable(path, error) from error


def edition_of(out: Path) -> tuple[int, int] | None:
    """A value that changes whenever a run folder or a file is written there. None where there is neither."""
    try:
        stat = (out / _CHECKSUMS if out.is_dir() else out).stat()
    except OSError:
        return None
    return stat.st_ino, stat.st_mtime_ns


def json_bytes(content: object) -> bytes:
    return (json.dumps(content, indent=2, allow_nan=False) + "\n").encode()


@dataclass(frozen=True)
class Run:
    folder: Path
    summary: dict[str, Any]

    @property
    def command(self) -> str:
        return str(self.summary["command"])

    def is_of(self, subject: Subject) -> bool:
        """Whether it was run on this model, by the rule of its own format."""
        stored = self.summary["model"]["fingerprint"]
        if self.summary["format"] > 1:
            return bool(stored == subject.fingerprint)
        if stored == subject.format_1_fingerprint and subject.format_1_is_ambiguous:
            notices.warn(
                f"{self.folder}: is in format 1, which cannot tell {subject.name} from other models of its shape. "
                "If it was run on another, these results are wrong; run it again to be sure."
            )
        return bool(stored == subject.format_1_fingerprint)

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
