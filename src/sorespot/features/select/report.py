"""The files and the report of a selection."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sorespot.core.data import Source
from sorespot.core.data.answers import Answers
from sorespot.core.data.classes import Classes
from sorespot.core.data.labelled import Labelled
from sorespot.core.data.tables import csv_bytes
from sorespot.core.errors import count
from sorespot.core.passes import Runner
from sorespot.core.runs.guides import Guide
from sorespot.core.runs.labelling import Question, labelling_files, page_links, previews
from sorespot.core.runs.reasons import reasons
from sorespot.core.runs.report import Bar, Next, Opens, Report, Section, Table, Tile
from sorespot.core.runs.report.gallery import Gallery
from sorespot.core.runs.reserved import DESIGN
from sorespot.core.runs.slice_report import slice_sets
from sorespot.features.select import audit_design
from sorespot.features.select.ranking import Ranking
from sorespot.features.select.suspected_slices import SuspectedSlices

_SHOWN = 48


def _caption(question: Question) -> str:
    return f"{question.predicted} → {'none of the classes' if question.suspected == '_other' else question.suspected}?"


@dataclass(frozen=True)
class Picks:
    pool: Source
    classes: Classes
    questions: Sequence[Question]
    scores: Sequence[float]
    method: str
    answers: Answers
    design: audit_design.Design | None
    slices: SuspectedSlices | None
    runner: Runner
    reference: Labelled | None
    guide: Callable[[], Guide]

    @property
    def audit_questions(self) -> list[Question]:
        """Shuffled, since the order of the draw follows the risk."""
        rows = np.random.default_rng(0).permutation(self.design.drawn.row).tolist() if self.design else []
        return [Question(row, self.pool.ids[row], self.pool.digest(row)) for row in rows]

    @property
    def expected_faults(self) -> int | None:
        """Only the scores of `auto` are probabilities."""
        return round(sum(self.scores)) if self.method == "auto" and self.scores else None

    @property
    def suspected_unknown(self) -> int:
        return sum(question.suspected == "_other" for question in self.questions)

    def files(self) -> Iterator[tuple[str, bytes]]:
        header = ["rank", "id", "predicted", "confidence", "score", "digest", "label", "suspected"]
        rows = (
            [rank, q.id, q.predicted, q.confidence, score, q.digest, "", q.suspected]
            for rank, (q, score) in enumerate(zip(self.questions, self.scores), 1)
        )
        yield "selection.csv", csv_bytes(header, rows)
        asked = self.audit_questions
        yield from labelling_files(self.pool, self.classes, {"selection": self.questions, "audit": asked}, self.guide())
        if self.slices:
            yield from self.slices.files()
        if self.design:
            yield "audit.csv", csv_bytes(["id", "digest", "label"], ([q.id, q.digest, ""] for q in asked))
            yield DESIGN, self.design.model_dump_json().encode()
        if self.answers.labels or self.answers.conflicts:
            yield from self._labelled()
        if conflicts := self.answers.conflicts:
            disputes = ([self.pool.ids[r], self.pool.digest(r), "", "; ".join(s), "yes"] for r, s in conflicts.items())
            yield "conflicts.csv", csv_bytes(["id", "digest", "label", "answers", "settles"], disputes)

    def _labelled(self) -> Iterator[tuple[str, bytes]]:
        """Rows that have no file of their own get one, so that the table can be used as data."""
        pool = self.pool
        answers = self.answers
        paths = {}
        has_files = pool.file(0) is not None
        for batch in pool.batches(np.array([] if has_files else list(answers.labels), int), 64):
            for row, x, length in zip(batch.rows.tolist(), batch.x, batch.lengths.tolist()):
                paths[row] = f"labelled/{row}{pool.medium.test_suffix}"
                yield paths[row], pool.medium.encode(x, length)
        header = ["id", "label", "digest", "path", "fitted", "audit", "settles"]
        further: dict[str, Any] = {name: values for name, values in pool.metadata().items() if name not in header}
        columns, files = pool.companions(list(paths))
        further |= columns
        yield from files
        rows = (
            [
                pool.ids[row],
                self.classes.name(label),
                pool.digest(row),
                paths.get(row) or str(pool.file(row)),
                "" if has_files and not pool.fitted else "true",
                "yes" if row in answers.audit else "",
                "yes" if row in answers.settled else "",
                *(values[row] for values in further.values()),
            ]
            for row, label in answers.labels.items()
            if has_files or row in paths
        )
        yield "labelled.csv", csv_bytes([*header, *further], rows)

    def report(self, ranking: Ranking, step: Next) -> Report:
        selected = len(self.questions)
        notes = []
        verdict = f"Selected {selected:,} of {count(len(self.pool), 'input')} to label"
        figures: list[tuple[str | Opens, str]] = [
            (Opens(f"{selected:,}", {}), f"likely errors selected for labelling, by {self.method}"),
            (f"{len(ranking.rows):,}", "inputs ranked"),
        ]
        if self.expected_faults is not None:
            verdict += f"; the ranker expects about {self.expected_faults:,} to be model errors"
        # Encoders that saw only the riskiest inputs say little of the rest.
        if self.expected_faults is not None and (self.design or not ranking.advice):
            figures.append((f"{ranking.score.mean():.1%}", "the ranker's guess at the pool's error rate; no guarantee"))
        if unknown := self.suspected_unknown:
            notes.append(f"{unknown:,} of the picks look like none of the classes. If so, answer `_other`.")
        if self.slices and (found := self.slices.found):
            notes.append(f"{count(len(found), 'suspected slice')} among the picks. The first: {found[0].title}.")
        if self.design:
            notes.append(f"{count(len(self.design.drawn.row), 'more row')} to label for the audit, in audit.csv.")
        if self.answers.labels:
            notes.append(f"{count(len(self.answers.labels), 'answer')} given, and left out of the selection.")
        if self.answers.conflicts:
            notes.append(f"{count(len(self.answers.conflicts), 'conflict')} to settle in conflicts.csv.")
        actions = page_links(self.pool, "selection", selected)[:1]
        if self.design:
            actions += [("Label the audit", target) for _, target in page_links(self.pool, "audit", 1)]
        gallery = self._gallery if self.questions else None
        return Report(f"{verdict}.", "note", notes, figures, self._sections(), step, actions, gallery)

    def _gallery(self) -> Gallery:
        """Only the picks: the rest of the pool may be drawn for an audit, which must be labelled blind."""
        rows = np.array([question.row for question in self.questions])
        columns: dict[str, Any] = {
            name: [getattr(q, name) for q in self.questions] for name in ("predicted", "suspected")
        }
        columns["risk" if self.method == "auto" else "score"] = np.array(self.scores, float)
        columns["confidence"] = np.array([question.confidence for question in self.questions], float)
        why = partial(reasons, self.runner, self.pool, rows, self.reference)
        lists = ("predicted", "suspected") * self.classes.allows_several
        return Gallery(self.pool, rows, columns, slice_sets(self.slices.found if self.slices else ()), lists, why)

    def _tiles(self) -> Iterator[Tile]:
        shown = self.questions[:_SHOWN]
        for question, score, view in zip(shown, self.scores, previews(self.pool, [q.row for q in shown])):
            risk = f"risk {min(score, 0.99):.0%}" if self.method == "auto" else f"score {score:.3g}"
            yield Tile.of(question.id, view, _caption(question), risk)

    def _sections(self) -> list[Section]:
        asked = len(self.questions)
        confusions = Counter((question.predicted, question.suspected) for question in self.questions).most_common(8)
        sections = [
            Section(
                "Label these first",
                f"The top {min(asked, _SHOWN)} of {asked:,}. Below each: the model's answer → the suspected class. "
                "On each page, press Save CSV: the next command finds the file in your downloads folder.",
                tiles=self._tiles,
                links=page_links(self.pool, "selection", asked),
                shows=Opens(f"See all {asked:,}", {}),
            ),
            Section(
                "Suspected confusions",
                "The commonest among the selected inputs. They are suspicions until you label them.",
                table=Table(
                    ["Model says", "Suspected", "Inputs"],
                    [
                        [*p, Bar(n / confusions[0][1], str(n), dict(zip(("predicted", "suspected"), map(str, p))))]
                        for p, n in confusions
                    ],
                ),
            ),
        ]
        if self.design:
            drawn = len(self.design.drawn.row)
            text = (
                f"{count(drawn, 'more row')}, drawn with known probabilities and shown without the model's answer. "
                "Label them all: `sorespot estimate` then gives the pool's accuracy with a 95% interval."
            )
            sections.append(Section("Audit", text, links=page_links(self.pool, "audit", drawn)))
        if self.slices:
            asked_of = {question.row: question for question in self.questions}
            sections += self.slices.sections(lambda row: _caption(asked_of[row]))
        if conflicts := self.answers.conflicts:
            text = "These are left out. To settle them, fill in the labels of conflicts.csv before the next command."
            table = Table(
                ["Id", "Answers"], [[self.pool.ids[row], "; ".join(sides)] for row, sides in conflicts.items()]
            )
            sections.insert(0, Section("Answers that conflict", text, "warning", table))
        return sections
