"""What a diagnosis can find."""

from dataclasses import dataclass, field
from typing import Any, Literal

FAULTS = {
    "backdoor": "a backdoor",
    "undertrained": "undertraining",
    "overfit": "overfitting",
    "label-noise": "wrong labels",
}


@dataclass(frozen=True)
class Finding:
    kind: Literal["backdoor", "label-noise", "undertrained", "overfit"]
    evidence: str
    target: str | None = None
    """A backdoor's target class."""
    measures: dict[str, Any] = field(default_factory=dict)
    """The numbers behind the evidence."""

    def summary(self) -> dict[str, Any]:
        target = {} if self.target is None else {"target": self.target}
        return {"kind": self.kind, "evidence": self.evidence, **target, **self.measures}
