"""The labels of single clips or images, where a model judges pairs of them."""

from typing import Any

import numpy as np

from sorespot.core.data.classes import Classes, loose_name, special_label


class Speakers(Classes):
    """Whoever or whatever the labels name. Each new name takes the next position."""

    headings = ("speaker", "speaker_id", "spk", "identity", "modelid")

    def __init__(self) -> None:
        super().__init__(())
        self.names: list[str] = []

    def find(self, text: str) -> int:
        if (special := special_label(text)) is not None:
            return special
        if (key := loose_name(text)) not in self._loose:
            self._loose[key] = [len(self.names)]
            self.names.append(text)
        return self._loose[key][0]

    def text_of(self, value: Any) -> str:
        return str(value)

    def _of_numbers(self, y: np.ndarray, where: str) -> np.ndarray:
        return self.named([f"{number:.0f}" if number >= 0 else "" for number in y.tolist()], str)
