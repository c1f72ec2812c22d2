"""The files of an explanation."""

from collections.abc import Iterator

import numpy as np

from sorespot.core.concepts import stored
from sorespot.core.data.tables import csv_bytes
from sorespot.features.explain.account import Account


def _members(account: Account) -> Iterator[list[object]]:
    for entry in account.entries:
        for sample, presence, carries in zip(account.source.ids, entry.presence.tolist(), entry.carries.tolist()):
            yield [entry.row.number, sample, presence if np.isfinite(presence) else "", int(carries)]


def concept_files(account: Account) -> Iterator[tuple[str, bytes]]:
    rows = ([row.number, row.label, row.share, row.name, row.carriers, int(row.suspect)] for row in account.rows)
    yield "concepts.csv", csv_bytes(["concept", "class", "share", "name", "carriers", "suspect"], rows)
    yield "concept-members.csv", csv_bytes(["concept", "id", "presence", "carries"], _members(account))
    inquiry = account.inquiry
    concepts = {entry.row.number: entry.concept for entry in account.entries}
    centre = inquiry.discovery.centre if inquiry.discovery else None
    yield stored.FILE, stored.concepts_bytes(concepts, centre, inquiry.survey.seen.hashes)
