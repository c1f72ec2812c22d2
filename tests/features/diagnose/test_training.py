import numpy as np
import pytest
import torch

from sorespot.core.data.classes import Classes
from sorespot.features.diagnose.training import overfit
from sorespot.tasks.classification.head import ClassHead


@pytest.mark.parametrize(
    ("confidence", "early_signal", "is_overfit"), [(0.98, 2.5, True), (0.9, 2.5, False), (0.98, 0.5, False)]
)
def test_fitting_the_training_data_is_no_fault_by_itself(confidence, early_signal, is_overfit):
    """Each model gets all of its training inputs right, and 90% of fresh ones."""
    y, eye = torch.arange(400) % 4, torch.eye(4)
    logits = np.log(3 * confidence / (1 - confidence)) * eye[(y + (torch.arange(400) < 40)) % 4]
    early = early_signal * eye[y] + torch.randn(400, 4)
    assert bool(overfit(ClassHead(Classes("abcd")), np.zeros(1000, bool), logits, early, y)) == is_overfit
