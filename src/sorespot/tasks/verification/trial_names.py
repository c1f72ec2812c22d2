"""The clip, or the group of clips, that a name in a list of trials stands for."""

import os
import re
from collections import defaultdict
from decimal import Decimal
from functools import cached_property
from pathlib import Path

import numpy as np

from sorespot.core.data.ids import Names, loose_id, without_suffix
from sorespot.core.data.source import Source
from sorespot.core.errors import InputError
from sorespot.tasks.verification.enrolments import Enrolments
from sorespot.tasks.verification.trials import speakers_of


class TrialNames:
    """A group gets the next row after the clips."""

    def __init__(self, clips: Source, folder: Path) -> None:
        self.clips = clips
        self._folder = folder
        self._ids = Names(clips.ids)
        self._known: dict[str, int | None] = {name: row for row, name in enumerate(clips.ids)}
        self._groups: dict[str, list[int]] = {}
        self._group_rows: dict[str, int] = {}

    @cached_property
    def _by_file(self) -> dict[object, list[int]]:
        files = ((row, self.clips.file(row)) for row in range(len(self.clips)))
        return {loose_id(os.path.normpath(file)): [row] for row, file in files if file}

    def matches(self, name: str) -> list[int]:
        """By id; by path, from the data's folder or the list's; or as the same file in another format."""
        path = self.clips.path or self._folder
        folders = path if path.is_dir() else path.parent, self._folder
        paths = (self._by_file.get(loose_id(os.path.normpath(f / name.replace("\\", "/")))) for f in folders)
        if len(rows := self._ids.rows(name)) == 1:
            return rows
        return next(filter(None, paths), rows) or self._ids.rows(without_suffix(name.removesuffix(".sph")))

    def clip(self, name: str) -> int | None:
        if name not in self._known:
            self._known[name] = rows[0] if len(rows := self.matches(name)) == 1 else None
        return self._known[name]

    @cached_property
    def _by_owner(self) -> dict[str | Decimal, list[int]]:
        """The clips of each speaker, and else of each folder."""
        in_folder = defaultdict(list)
        of_speaker = defaultdict(list)
        speaker, names = speakers_of(self.clips)
        for row, name in enumerate(self.clips.ids):
            folders = name.split("/")[:-1]
            for key in {*folders[-1:], *("/".join(folders[:end]) for end in range(1, len(folders) + 1))}:
                in_folder[loose_id(key)].append(row)
            if speaker[row] >= 0:
                of_speaker[loose_id(names[speaker[row]])].append(row)
        return {**in_folder, **of_speaker}

    def enrolled(self, name: str) -> int | None:
        """Also several clips joined by commas, a speaker or a folder."""
        if (row := self._group_rows.get(name, self.clip(name))) is not None:
            return row
        listed = [self.clip(part.strip()) for part in re.split("[,;+]", name)]
        if not (rows := self._by_owner.get(loose_id(name), []) if None in listed else listed):
            return None
        self._groups[name] = [row for row in rows if row is not None]
        return self._group_rows.setdefault(name, len(self.clips) + len(self._group_rows))

    def source_for(self, pairs: np.ndarray, where: str) -> Source:
        """The clips, with the groups if these trials have any. A speaker's tested clips are not enrolled."""
        if pairs.max() < len(self.clips):
            return self.clips
        tested = set(pairs[:, 1].tolist())
        used = set(pairs[:, 0].tolist())
        groups = {}
        for name, rows in self._groups.items():
            is_owner = loose_id(name) in self._by_owner and self._group_rows[name] in used
            groups[name] = [row for row in rows if not (is_owner and row in tested)]
            if not groups[name]:
                raise InputError(
                    f'{where}: every clip of "{name}" is tested, so none is left to enrol. '
                    "Write the enrolled clips in its place, joined by commas."
                )
        return Enrolments(self.clips, groups)
