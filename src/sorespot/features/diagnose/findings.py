"""What a diagnosis can find."""

from dataclasses import dataclass, field
from typing import Any, Literal

FAULTS = {
    "backdoor": "a backdoor",
    "undertrained": "undertraining",
    "overfit": "overfitting",
    "label-noise": "wrong labels",
}
BACKDOORS = ("backdoor", "suspicious")
"""The kinds of finding that a trigger is behind, or may be."""


@dataclass(frozen=True)
class Finding:
    kind: Literal["backdoor", "suspicious", "label-noise", "undertrained", "overfit"]
    evidence: str
    target: str | None = None
    """A backdoor's target class, if it has only one."""
    measures: dict[str, Any] = field(default_factory=dict)
    """The numbers behind the evidence."""
    sources: tuple[str, ...] | None = None
    """The classes that a backdoor moves; None for all."""
    mapping: dict[str, str] | None = None
    """For a backdoor with several targets, where it sends each class."""

    @property
    def words(self) -> str:
        if self.kind not in BACKDOORS:
            return self.kind
        named = "a backdoor" if self.kind == "backdoor" else "a possible backdoor"
        if self.mapping:
            return f"{named} with {len(set(self.mapping.values()))} targets"
        sources = ", ".join(f'"{name}"' for name in self.sources or ())
        return f'{named}{sources and " from "}{sources} to "{self.target}"'

    def summary(self) -> dict[str, Any]:
        reach: dict[str, Any] = {}
        if self.kind in BACKDOORS:
            reach = {"target": self.target, "sources": self.sources and list(self.sources)}
            reach |= {"mapping": self.mapping} if self.mapping else {}
        return {"kind": self.kind, "evidence": self.evidence, **reach, **self.measures}
