"""Files that a table lists: where they are, and whether they changed."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from unicodedata import normalize

import numpy as np


def stamps(files: Iterable[Path]) -> np.ndarray:
    """Sizes and times, which stand in for content: reading every file would double the cost of a pass."""

    def stamp(file: Path) -> tuple[int, int, int]:
        try:
            stat = file.stat()
        except (OSError, ValueError):
            return 0, 0, 0
        return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns

    return np.fromiter(map(stamp, files), np.dtype((np.int64, 3)))


class Spellings:
    """Finds listed files whose accents the disk composes another way, as it does for files that came from a Mac."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._listings: dict[Path, dict[str, str]] = {}

    def on_disk(self, name: str) -> str:
        if name.isascii():
            return name
        found = Path()
        for part in Path(name).parts:
            found /= self._spelt(self._root / found, part)
        return name if found == Path(name) else found.as_posix()

    def _spelt(self, folder: Path, part: str) -> str:
        with suppress(OSError):
            if part.isascii() or (folder / part).exists():
                return part
            if folder not in self._listings:
                self._listings[folder] = {normalize("NFC", path.name): path.name for path in folder.iterdir()}
        return self._listings.get(folder, {}).get(normalize("NFC", part), part)
