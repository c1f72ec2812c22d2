"""What a repair for a pool leaves for `diff` to decide by. Each diff hands it on to the next."""

from dataclasses import asdict, dataclass

import numpy as np

from sorespot.core.data import Source
from sorespot.core.data.entries import Entry
from sorespot.core.data.ids import RowFinder
from sorespot.core.errors import InputError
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

    @classmethod
    def of(cls, run: Run) -> "Proof | None":
        if (run.folder / _FILE).exists():
            return cls(**run.json(_FILE))
        if run.command == "repair":
            raise InputError(f"{run.folder}: this repair left nothing to prove on a pool. Leave --from out.")
        return None

    def rows_in(self, pool: Source) -> np.ndarray:
        finder = RowFinder(pool)
        where = "the inputs that the repair held out"
        return np.sort([finder.row(Entry(where, sample, "", digest)) for sample, digest in self.held_out.items()])

    def files(self) -> Files:
        yield _FILE, json_bytes(asdict(self))
