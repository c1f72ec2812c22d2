import numpy as np
import pytest
import torch
from helpers import subject_for
from torch import nn

from sorespot.core.model import Recipe
from sorespot.core.search.trigger_files import read_triggers, triggers_bytes
from sorespot.core.search.trigger_forms import ECHO, FILTER, PATCH, PATTERN, STICKER, WARP
from sorespot.core.search.triggers import Recovered, Triggers, minimise

ON_PICTURES = pytest.mark.parametrize("form", [PATCH, STICKER, PATTERN, WARP, FILTER], ids=lambda form: form.name)
TO_FIRST = torch.zeros(1, 2, dtype=torch.long)


@pytest.fixture
def subject():
    return subject_for(nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 2)), 8, 3)


def under(form, values, subject, x):
    return Triggers(form, TO_FIRST, torch.ones(1), values[None]).on(subject.medium, x)


@ON_PICTURES
def test_a_blank_trigger_changes_nothing(subject, form):
    x = torch.rand(4, 3, 8, 8)
    assert torch.allclose(under(form, form.blank(subject.medium), subject, x), x, atol=1e-6)


def test_an_even_warp_is_a_shift(subject):
    x, flow = torch.rand(4, 3, 8, 8), WARP.blank(subject.medium)
    flow[0] = 2 / 8
    assert torch.allclose(under(WARP, flow, subject, x)[..., :-1], x[..., 1:], atol=1e-6)


def test_a_filter_can_invert_tones_and_drain_colour(subject):
    x, (inverting, draining) = torch.rand(4, 3, 8, 8), FILTER.blank(subject.medium).repeat(2, 1, 1)
    inverting[:, :6], draining[:, 6:] = 1 - 2 * torch.linspace(0, 1, 6), -torch.eye(3)
    assert torch.allclose(under(FILTER, inverting, subject, x), 1 - x, atol=1e-6)
    assert torch.allclose(under(FILTER, draining, subject, x), x.mean(1, keepdim=True).expand_as(x), atol=1e-6)


def test_an_echo_is_a_convolution_that_spares_the_padding():
    subject = Recipe(nn.Linear(400, 2), {"audio": {"sample_rate": 4000, "seconds": 0.1}}, "cpu").build()
    clip = (torch.rand(400) / 4 + 0.01) * (torch.arange(400) < 300)
    echoed = under(ECHO, torch.tensor([3, 0.5]), subject, clip[None])[0]
    assert np.allclose(echoed[:300], np.convolve(clip, [1, 0, 0, 0.5])[:300], atol=1e-6) and not echoed[300:].any()


@pytest.mark.parametrize("form", [PATCH, PATTERN, WARP, FILTER], ids=lambda form: form.name)
def test_steps_stay_within_the_size(subject, form):
    sizes = torch.tensor([0.1, 1, 5])
    values = form.blank(subject.medium).expand(3, *form.blank(subject.medium).shape)
    for _ in range(20):
        values = form.stepped(subject.medium, values, torch.randn_like(values) + 0.5, sizes, 0.5)
        reached = values[:, 0].sum((1, 2)) if form is PATCH else values.flatten(1).norm(dim=1)
        assert (reached <= sizes + 0.02).all()
    assert (reached > 0.9 * sizes).all()


def test_the_smallest_pattern_reaches_a_linear_boundary(subject):
    """Every input lies 0.4 from the plane."""
    layer, x = subject.encoder.module[1], torch.full((20, 3, 8, 8), 0.5)
    normal = nn.functional.normalize(torch.randn(192), dim=0)
    layer.weight.data, layer.bias.data = torch.stack([normal, 0 * normal]), torch.tensor([-normal.sum() / 2, 0.4])
    blank = Triggers.blank(PATTERN, subject.medium, TO_FIRST, 1.5)
    found = minimise(subject, blank, x, torch.ones(20, dtype=torch.long), 120, 4, torch.Generator())
    assert float(found.size) == pytest.approx(0.4, rel=0.1)


@ON_PICTURES
def test_a_saved_trigger_stamps_as_before(subject, form, tmp_path):
    x, values = torch.rand(4, 3, 8, 8), torch.rand_like(form.blank(subject.medium))[None] / 4
    trigger = Triggers(form, TO_FIRST, torch.ones(1), values)
    (tmp_path / "saved").write_bytes(triggers_bytes([Recovered(trigger, 3.0)]))
    (read,) = read_triggers(tmp_path / "saved", subject)
    assert read.ordinary_size == 3 and torch.equal(read.trigger.on(subject.medium, x), trigger.on(subject.medium, x))
