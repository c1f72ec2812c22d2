"""What became of the user's own phrases."""

from collections.abc import Sequence
from dataclasses import dataclass

from sorespot.features.evaluate.findings import Part


@dataclass(frozen=True)
class Attributes(Part):
    phrases: Sequence[str]
    slices: Sequence[str]
    """The names of those that were confirmed."""

    def notes(self) -> list[str]:
        missing = [f'"{phrase}"' for phrase in self.phrases if not any(f'"{phrase}"' in name for name in self.slices)]
        if not missing:
            return []
        return [
            f"No weak slice of its own was confirmed for {' or '.join(missing)}. A small or mild one may be missed."
        ]
