"""The diagnosis of a verification model, which is of its data's speaker labels alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.data.hashing import hashes_of
from sorespot.core.data.tables import csv_bytes
from sorespot.core.errors import InputError, count
from sorespot.core.passes import Runner
from sorespot.core.runs.folder import Files
from sorespot.core.runs.labelling import previews
from sorespot.core.runs.options import Data
from sorespot.core.runs.report import Next, Report, Section, Tile
from sorespot.core.runs.session import Session
from sorespot.features.diagnose import Diagnosis
from sorespot.features.diagnose.findings import Finding
from sorespot.tasks.verification.misfiled import Misfiled, misfiled
from sorespot.tasks.verification.runner import embeddings_of
from sorespot.tasks.verification.trials import speakers_of

NOT_CHECKED = {
    "backdoor": "the search needs classes that a trigger could send inputs to, and an embedding model has none",
    "undertrained": "an embedding model has no accuracy that it ought to reach; `evaluate` measures its errors",
    "overfit": "compare the equal error rates that `evaluate` gives on training speakers and on new ones",
}
BLIND_SPOTS = ("one speaker filed under two names", "a folder in which half or more are of another one speaker")
_SHOWN = 12  # pictures
_FEWEST_SHARE = 0.005  # of misfiled inputs, for a finding


@dataclass(frozen=True)
class Filing:
    clips: Source
    rows: np.ndarray
    speaker: np.ndarray
    names: Sequence[str]
    found: Misfiled

    @classmethod
    def of(cls, runner: Runner, clips: Source) -> "Filing":
        speaker, names = speakers_of(clips)
        embeddings = embeddings_of(runner, clips, np.flatnonzero(speaker >= 0))
        rows = embeddings.rows
        if not 1 < len(np.unique(speaker[rows])) < len(rows):
            raise InputError(
                f"{clips.name}: needs two speakers, and several inputs of one. Give each speaker a subfolder, "
                "or add a label column."
            )
        found = misfiled(embeddings.values[rows], speaker[rows])
        for check, reason in NOT_CHECKED.items():
            notices.skip(check, reason)
        if left := int((speaker < 0).sum() + (~found.checked).sum()):
            notices.skip("some labels", f"{left:,} inputs have no speaker, or are their speaker's only one")
        return cls(clips, rows, speaker[rows], names, found)

    @cached_property
    def order(self) -> np.ndarray:
        return np.argsort(-self.found.score, kind="stable")

    @property
    def findings(self) -> list[Finding]:
        """Wrong labels, where more inputs are marked than the odd one or two that every real set has."""
        if (marked := int(self.found.marked.sum())) <= _FEWEST_SHARE * len(self.rows):
            return []
        evidence = f"{marked:,} of {len(self.rows):,} inputs are far more like another speaker than like their own."
        return [Finding("label-noise", evidence, measures={"suspects": marked, "share": marked / len(self.rows)})]

    def files(self) -> Files:
        found = self.found
        marked = self.found.marked
        hashes = hashes_of(self.clips, self.rows)
        rows = (
            [
                rank,
                self.clips.ids[row],
                self.names[self.speaker[at]],
                self.names[found.suggested[at]],
                "label-noise" if marked[at] else "",
                float(found.score[at]),
                f"m{hashes[row]}",
            ]
            for rank, (at, row) in enumerate(zip(self.order, self.rows[self.order].tolist()), 1)
        )
        return [("suspects.csv", csv_bytes(["rank", "id", "label", "suggested", "reason", "score", "mark"], rows))]

    def _tiles(self) -> Iterator[Tile]:
        for at in self.order[: np.clip(self.found.marked.sum(), 3, _SHOWN)]:
            own = self.speaker[at]
            other = self.found.suggested[at]
            typical = [self.order[self.speaker[self.order] == speaker][-1] for speaker in (own, other)]
            titles = ["this one", f"typical of {self.names[own]}", f"typical of {self.names[other]}"]
            views = list(zip(titles, previews(self.clips, self.rows[[at, *typical]])))
            detail = f"score {self.found.score[at]:.2f} · id {self.clips.ids[self.rows[at]]}"
            yield Tile(views, f"{self.names[own]} → {self.names[other]}?", detail)

    def report(self, step: Next) -> Report:
        marked = int(self.found.marked.sum())
        findings = self.findings
        text = (
            f"suspects.csv ranks all {len(self.rows):,} inputs of {self.clips.name}, and marks {marked:,}. A poor "
            f"recording looks the same, so compare before you move one. It cannot see {'; or '.join(BLIND_SPOTS)}."
        )
        sections = [Section("The most suspect inputs", text, "problem" if findings else None, tiles=self._tiles)]
        if findings:
            return Report(
                "Found: inputs filed under the wrong speaker.",
                "problem",
                [f"  {findings[0].evidence}"],
                (),
                sections,
                step,
            )
        odd = f" beyond {count(marked, 'odd input')}" if marked else ""
        return Report(
            f"No sign of wrong speakers{odd}. Nothing else was checked.", "fine", sections=sections, next=step
        )


def diagnose_speakers(
    session: Session, data: Data, train: Data | None, effort: float, cluster: str | None
) -> Diagnosis:
    """The labels of `train` are checked if it is given, and else those of `data`."""
    if cluster is not None:
        raise InputError("--cluster: the diagnosis of an embedding model judges each input by itself. Leave it out.")
    clips = session.single_inputs(data, "data")
    if train is not None:
        clips = session.single_inputs(train, "train")
    check = Filing.of(session.runner, clips)
    summary = {
        "passed": not check.findings,
        "findings": [finding.summary() for finding in check.findings],
        "checked": ["label-noise"],
        "blind_spots": BLIND_SPOTS,
        "inputs": len(check.rows),
    }
    return session.finish(
        Diagnosis,
        check.report(session.next("find trials that break it", "generate", data, limit=40)),
        summary,
        {"effort": effort},
        check.files,
        findings=tuple(check.findings),
        suspects=tuple(clips.ids[row] for row in check.rows[check.order].tolist()),
    )
