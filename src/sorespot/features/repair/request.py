"""What a task's repair is given."""

from collections.abc import Sequence
from dataclasses import dataclass

from sorespot.core.costs import CostOption
from sorespot.core.runs.folder import Run
from sorespot.core.runs.options import Data, Labels
from sorespot.core.runs.session import Session


@dataclass(frozen=True)
class RepairRequest:
    session: Session
    data: Data
    runs: Sequence[Run]
    of_scans: Sequence[Run]
    """Those of the runs that a scan stands for."""
    labels: Labels | None
    train: Data | None
    pool: Data | None
    cluster: str | None
    max_drop: float
    """As a share."""
    allow_absent: bool
    effort: float
    trust_answers: bool
    cost: CostOption | None
    remove: tuple[Run, list[int]] | None
    """An explanation, and the numbers of its concepts that the copy must ignore."""
