import torch
import torch.nn.functional as F

from sorespot.core.encoders import Reader
from sorespot.core.runs.meanings import meanings


class Grocer(Reader):
    """Knows that Royal Gala is an apple and Anjou a pear. All other texts lie far apart."""

    key = None

    def _embed(self, medium, x, lengths):
        raise NotImplementedError

    def _read(self, texts):
        same = {"a photo of a royal gala.": "a photo of an apple.", "a photo of an anjou.": "a photo of a pear."}
        seeds = (int.from_bytes(same.get(text, text).encode()) % (2**61 - 1) for text in texts)
        rows = [torch.randn(512, generator=torch.Generator().manual_seed(seed % 999_999_937)) for seed in seeds]
        return F.normalize(torch.stack(rows), dim=1)


def test_a_class_gets_the_everyday_word_that_it_means():
    found = meanings(Grocer("grocer"), ["Royal-Gala", "Anjou"], [[], []], are_named=True)
    assert found == {"Royal-Gala": ["apple"], "Anjou": ["pear"]}


def test_a_numbered_class_without_examples_gets_none():
    assert meanings(Grocer("grocer"), ["0", "1"], [[], []], are_named=False) == {"0": [], "1": []}
