"""A concept's row of crops, and the viewer of an explanation."""

from collections.abc import Iterator, Sequence

import numpy as np

from sorespot.core.concepts.crops import crop
from sorespot.core.medium import Preview
from sorespot.core.runs.reasons import MOST_EXPLAINED
from sorespot.core.runs.report import Tile
from sorespot.core.runs.report.gallery import Gallery, Why
from sorespot.features.explain.account import Account, Entry

_CROPS = 7
_CLIPS = 4
_PLAINEST = 0.5  # the share of the carriers that the crops are spread over
_MOST_BEHIND = 3  # concepts shown for one error


def carriers_of(entry: Entry) -> str:
    """The viewer's name for them."""
    return f"with concept {entry.row.number}"


def _views(account: Account, entry: Entry, places: np.ndarray) -> list[Preview]:
    """Of some places of the survey: where each shows a pattern, or else the whole input."""
    inquiry = account.inquiry
    inputs = list(inquiry.survey.inputs(places))
    if entry.concept.pattern and inquiry.discovery and inputs:
        spots = inquiry.discovery.spots(entry.concept, places).tolist()
        inputs = [crop(x, spot, inquiry.discovery.stage.grid) for x, spot in zip(inputs, spots)]
    return [account.source.medium.preview(x) for x in inputs]


def _shown(account: Account, entry: Entry) -> np.ndarray:
    """Carriers of its own class, from the plainest to the typical. Those of DATA open in the viewer, so they lead."""
    survey = account.inquiry.survey
    places = entry.concept.plainest_carriers(len(survey))
    count = _CLIPS if account.source.medium.has_snr else _CROPS
    for is_preferred in (survey.y == entry.concept.label, survey.is_of_data):
        if is_preferred[places].sum() >= min(count, len(places) / 4):
            places = places[is_preferred[places]]
    places = places[: max(count, int(_PLAINEST * len(places)))]
    return places[np.linspace(0, len(places) - 1, min(count, len(places))).astype(int)]


def tiles(account: Account, entry: Entry) -> Iterator[Tile]:
    survey = account.inquiry.survey
    names = survey.runner.subject.classes.names
    places = _shown(account, entry)
    for place, view in zip(places.tolist(), _views(account, entry, places)):
        sample = survey.sources[survey.source_of[place]].ids[survey.seen.rows[place]]
        if survey.is_of_data[place]:
            yield Tile.of(sample, view, names[survey.y[place]])
        else:
            yield Tile([("", view)], names[survey.y[place]], f"training id {sample}")


def _reasons(account: Account, errors: np.ndarray) -> dict[int, Why]:
    """For each of these rows, the concepts of its answer that it carries."""
    survey = account.inquiry.survey
    surveyed = survey.seen.rows[survey.is_of_data]
    rows = errors[np.isin(errors, surveyed)][: 4 * MOST_EXPLAINED]
    behind: dict[int, list[tuple[str, Preview]]] = {}
    for entry in account.entries:
        its = rows[entry.carries[rows] & (account.answers[rows] == entry.concept.label)]
        caption = " · ".join(
            filter(None, [f"concept {entry.row.number}", entry.row.name, "suspect" * entry.row.suspect])
        )
        for row, view in zip(its.tolist(), _views(account, entry, np.searchsorted(surveyed, its))):
            behind.setdefault(row, []).append((caption, view))
    return {row: Why((), None, concepts[:_MOST_BEHIND]) for row, concepts in behind.items()}


def gallery(account: Account) -> Gallery:
    """The errors lead, and then the inputs whose crops the report shows."""
    survey = account.inquiry.survey
    classes = survey.runner.subject.classes
    is_wrong = (account.y >= 0) & (account.answers != account.y)
    shown = np.concatenate([np.zeros(0, int), *(_shown(account, entry) for entry in account.entries)])
    is_shown = np.isin(np.arange(len(is_wrong)), survey.seen.rows[shown[survey.is_of_data[shown]]])
    rows = np.lexsort((~is_wrong, ~(is_wrong | is_shown)))
    rows = rows[account.answers[rows] >= 0]
    carried: list[list[str]] = [[] for _ in rows]
    for entry in account.entries:
        for place in np.flatnonzero(entry.carries[rows] & (account.answers[rows] == entry.concept.label)):
            carried[place].append(str(entry.row.number))
    columns: dict[str, Sequence[str] | np.ndarray] = {
        "label": [classes.names[label] if label >= 0 else "" for label in account.y[rows]],
        "predicted": [classes.names[label] for label in account.answers[rows]],
        "outcome": np.select([account.y[rows] < 0, is_wrong[rows]], ["", "wrong"], "right"),
        "concepts_of_its_answer": [";".join(numbers) for numbers in carried],
    }
    sets = {}
    for entry in account.entries:
        is_of_class = account.y == entry.concept.label
        lacks = entry.presence <= entry.concept.split.level
        sets[carriers_of(entry)] = np.flatnonzero(entry.carries)
        sets[f"other classes {carriers_of(entry)}"] = np.flatnonzero(entry.carries & ~is_of_class & (account.y >= 0))
        sets[f"its class without concept {entry.row.number}"] = np.flatnonzero(lacks & is_of_class)
    errors = rows[is_wrong[rows]]
    return Gallery(account.source, rows, columns, sets, ["concepts_of_its_answer"], lambda: _reasons(account, errors))
