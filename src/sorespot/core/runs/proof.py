"""What a repair for a pool leaves for `diff` to decide by. Each diff hands it on to the next."""

from contextlib import suppress
from dataclasses import asdict, dataclass

import numpy as np

from sorespot.core import notices
from sorespot.core.data import Source
from sorespot.core.data.entries import Entry
from sorespot.core.data.ids import RowFinder
from sorespot.core.errors import InputError
from sorespot.core.predictor import Predictor
from sorespot.core.runs.folder import Files, Run, json_bytes

_FILE = "proof.json"


@dataclass(frozen=True)
class Proof:
    held_out: dict[str, str]
    """The digest of each input of the pool that was held out, by its id. They are a random sample of its clusters."""
    objections: list[str]
    """What stops the repair from passing, whatever labels from the pool show."""
    cost: list[str]
    """The repair's `--cost`."""
    models: dict[str, str]
    """The fingerprints of the "old" one and the "new"."""
    cluster: str | None
    """The repair's `--cluster`, where the pool has that column."""
    caution: str = ""
    """What the repair may have cost on the labelled data, which labels from the pool cannot show."""

    @classmethod
    def of(cls, run: Run) -> "Proof | None":
        if (run.folder / _FILE).exists():
            return cls(**run.json(_FILE))
        if run.command == "repair":
            raise InputError(f"{run.folder}: this repair left nothing to prove on a pool. Leave --from out.")
        return None

    def objections_to(self, old: Predictor, new: Predictor) -> list[str]:
        """The repair's own, and any to taking these two for its models."""
        others = [
            role for role, model in (("OLD", old), ("NEW", new)) if model.fingerprint != self.models[role.lower()]
        ]
        return [
            *(f"{role} is not this repair's model. Give that, or leave --from out." for role in others),
            *self.objections,
        ]

    def rows_in(self, pool: Source) -> np.ndarray:
        finder = RowFinder(pool)
        rows = []
        for sample, digest in self.held_out.items():
            with suppress(InputError):
                rows.append(finder.row(Entry(_FILE, sample, "", digest)))
        if not rows:
            raise InputError(f"{pool.name}: has none of the inputs that the repair held out. Give the repair's pool.")
        if gone := len(self.held_out) - len(rows):
            notices.skip(
                "held-out inputs", f"{gone:,} of the {len(self.held_out):,} are no longer in the pool, or have changed"
            )
        return np.sort(rows)

    def files(self) -> Files:
        yield _FILE, json_bytes(asdict(self))
