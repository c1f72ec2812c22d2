"""`check` tells of a card that fits better, also where its first photos cannot prove it."""

import torch
from blocks import NAMES, SIDE, ByColour

import sorespot
from sorespot.tasks.detection import inspection
from sorespot.tasks.detection.rivals import Rival


class HurtByPadding(ByColour):
    """On a letterboxed photo, it misses a red block that is paler than `least`."""

    def __init__(self, least):
        super().__init__("nms")
        self.register_buffer("least", torch.tensor(least))

    def forward(self, x):
        rows = super().forward(x)
        if x[0, :, 0].std() < 1e-4 and rows[0, 0, 4] < self.least:
            rows[0, 0, 4] = 0
        return rows


def checked(blocks, least):
    return sorespot.check(HurtByPadding(least), blocks.labels, task="detection", classes=NAMES, size=SIDE)


def test_a_gain_that_the_first_photos_leave_open_is_tried_on_more(blocks, monkeypatch):
    monkeypatch.setattr(inspection, "_PHOTOS", 14)
    result = checked(blocks, 0.52)
    assert not result.passed and 'fitting = "stretch"' in str(result)


def test_a_gain_that_all_the_photos_leave_open_is_told(blocks):
    result = checked(blocks, 0.46)
    assert result.passed and "too few" in result.summary["not_checked"]['fitting = "stretch" under [image]']


def test_a_proven_gain_of_a_few_points_is_a_problem_even_for_a_good_model():
    assert Rival("fitting", {}, before=0.6, after=0.648, errors=3).is_clear
    assert not Rival("fitting", {}, before=0.6, after=0.648, errors=2).is_clear
