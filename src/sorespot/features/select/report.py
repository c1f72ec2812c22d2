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

_SHOWN = 48  # pictures
_CONFUSIONS = 8
_HIGHEST_SHOWN_RISK = 0.99  # 100% would claim certainty
_BATCH_SIZE = 64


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
        """The audit's rows, shuffled, since the order of the draw follows the risk."""
        rows = np.random.default_rng(0).permutation(self.design.drawn.row).tolist() if self.design else []
        return [Question(row, self.pool.ids[row], self.pool.digest(row)) for row in rows]

    @property
    def expected_faults(self) -> int | None:
        """How many of the picks should be errors. None except for `auto`, whose scores are probabilities."""
        return round(sum(self.scores)) if self.method == "auto" and self.scores else None

    @property
    def suspected_unknown(self) -> int:
        return sum(question.suspected == "_other" for question in self.questions)

    def files(self) -> Iterator[tuple[str, bytes]]:
        yield "selection.csv", self._selection_csv()
        audit = self.audit_questions
        yield from labelling_files(self.pool, self.classes, {"selection": self.questions, "audit": audit}, self.guide())
        if self.slices:
            yield from self.slices.files()
        if self.design:
            rows = ([question.id, question.digest, ""] for question in audit)
            yield "audit.csv", csv_bytes(["id", "digest", "label"], rows)
            yield DESIGN, self.design.model_dump_json().encode()
        if self.answers.labels or self.answers.conflicts:
            yield from self._labelled()
        if self.answers.conflicts:
            yield "conflicts.csv", self._conflicts_csv()

    def _selection_csv(self) -> bytes:
        header = ["rank", "id", "predicted", "confidence", "score", "digest", "label", "suspected"]
        rows = (
            [rank, pick.id, pick.predicted, pick.confidence, score, pick.digest, "", pick.suspected]
            for rank, (pick, score) in enumerate(zip(self.questions, self.scores), 1)
        )
        return csv_bytes(header, rows)

    def _conflicts_csv(self) -> bytes:
        rows = (
            [self.pool.ids[row], self.pool.digest(row), "", "; ".join(answers), "yes"]
            for row, answers in self.answers.conflicts.items()
        )
        return csv_bytes(["id", "digest", "label", "answers", "settles"], rows)

    def _labelled(self) -> Iterator[tuple[str, bytes]]:
        """labelled.csv, and a file for each row that has none of its own, so that the table can be used as data."""
        pool = self.pool
        answers = self.answers
        paths = {}
        has_files = pool.file(0) is not None
        without_files = np.array([] if has_files else list(answers.labels), int)
        for batch in pool.batches(without_files, _BATCH_SIZE):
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
        verdict = f"Selected {len(self.questions):,} of {count(len(self.pool), 'input')} to label"
        if self.expected_faults is not None:
            verdict += f"; the ranker expects about {self.expected_faults:,} to be model errors"
        return Report(
            f"{verdict}.",
            "note",
            list(self._notes()),
            list(self._figures(ranking)),
            list(self._sections()),
            step,
            self._actions(),
            self._gallery if self.questions else None,
        )

    def _notes(self) -> Iterator[str]:
        if unknown := self.suspected_unknown:
            yield f"{unknown:,} of the picks look like none of the classes. If so, answer `_other`."
        if self.slices and (found := self.slices.found):
            yield f"{count(len(found), 'suspected slice')} among the picks. The first: {found[0].title}."
        if self.design:
            yield f"{count(len(self.design.drawn.row), 'more row')} to label for the audit, in audit.csv."
        if self.answers.labels:
            yield f"{count(len(self.answers.labels), 'answer')} given, and left out of the selection."
        if self.answers.conflicts:
            yield f"{count(len(self.answers.conflicts), 'conflict')} to settle in conflicts.csv."

    def _figures(self, ranking: Ranking) -> Iterator[tuple[str | Opens, str]]:
        yield Opens(f"{len(self.questions):,}", {}), f"likely errors selected for labelling, by {self.method}"
        yield f"{len(ranking.rows):,}", "inputs ranked"
        # Without an audit, encoders saw only the riskiest inputs, and say little of the rest.
        if self.expected_faults is not None and (self.design or not ranking.advice):
            yield f"{ranking.score.mean():.1%}", "the ranker's guess at the pool's error rate; no guarantee"

    def _actions(self) -> list[tuple[str, str]]:
        actions = page_links(self.pool, "selection", len(self.questions))[:1]
        if self.design:
            actions += [("Label the audit", target) for _, target in page_links(self.pool, "audit", 1)]
        return actions

    def _gallery(self) -> Gallery:
        """The picks alone. The rest of the pool may be drawn for an audit, which must be labelled blind."""
        rows = np.array([question.row for question in self.questions])
        columns: dict[str, Any] = {
            "predicted": [question.predicted for question in self.questions],
            "suspected": [question.suspected for question in self.questions],
        }
        columns["risk" if self.method == "auto" else "score"] = np.array(self.scores, float)
        columns["confidence"] = np.array([question.confidence for question in self.questions], float)
        why = partial(reasons, self.runner, self.pool, rows, self.reference)
        lists = ("predicted", "suspected") if self.classes.allows_several else ()
        return Gallery(self.pool, rows, columns, slice_sets(self.slices.found if self.slices else ()), lists, why)

    def _tiles(self) -> Iterator[Tile]:
        shown = self.questions[:_SHOWN]
        for question, score, view in zip(shown, self.scores, previews(self.pool, [q.row for q in shown])):
            risk = f"risk {min(score, _HIGHEST_SHOWN_RISK):.0%}" if self.method == "auto" else f"score {score:.3g}"
            yield Tile.of(question.id, view, _caption(question), risk)

    def _sections(self) -> Iterator[Section]:
        if self.answers.conflicts:
            yield self._conflicts_section()
        yield self._picks_section()
        yield self._confusions_section()
        if self.design:
            yield self._audit_section(len(self.design.drawn.row))
        if self.slices:
            by_row = {question.row: question for question in self.questions}
            yield from self.slices.sections(lambda row: _caption(by_row[row]))

    def _conflicts_section(self) -> Section:
        text = "These are left out. To settle them, fill in the labels of conflicts.csv before the next command."
        rows = [[self.pool.ids[row], "; ".join(answers)] for row, answers in self.answers.conflicts.items()]
        return Section("Answers that conflict", text, "warning", Table(["Id", "Answers"], rows))

    def _picks_section(self) -> Section:
        size = len(self.questions)
        return Section(
            "Label these first",
            f"The top {min(size, _SHOWN)} of {size:,}. Below each: the model's answer → the suspected class. "
            "On each page, press Save CSV: the next command finds the file in your downloads folder.",
            tiles=self._tiles,
            links=page_links(self.pool, "selection", size),
            shows=Opens(f"See all {size:,}", {}),
        )

    def _confusions_section(self) -> Section:
        counts = Counter((question.predicted, question.suspected) for question in self.questions)
        largest = max(counts.values(), default=1)
        rows = []
        for (predicted, suspected), size in counts.most_common(_CONFUSIONS):
            where = {"predicted": str(predicted), "suspected": str(suspected)}
            rows.append([predicted, suspected, Bar(size / largest, str(size), where)])
        text = "The commonest among the selected inputs. They are suspicions until you label them."
        return Section("Suspected confusions", text, table=Table(["Model says", "Suspected", "Inputs"], rows))

    def _audit_section(self, drawn: int) -> Section:
        text = (
            f"{count(drawn, 'more row')}, drawn with known probabilities and shown without the model's answer. "
            "Label them all: `sorespot estimate` then gives the pool's accuracy with a 95% interval."
        )
        return Section("Audit", text, links=page_links(self.pool, "audit", drawn))
