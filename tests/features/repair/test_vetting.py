"""Which answers the model's scores speak against, on made scores whose truth is known."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from sorespot.core.data.classes import Classes
from sorespot.core.stats.clusters import Clusters
from sorespot.features.repair.parts import FOLDS, Part
from sorespot.features.repair.vetting import Vetting, vet
from sorespot.tasks.classification.head import ClassHead
from sorespot.tasks.multilabel.head import LabelHead
from sorespot.tasks.multilabel.labels import LabelSets


def model_of(count):
    classes = Classes(tuple(map(str, range(count))))
    return SimpleNamespace(head=ClassHead(classes), classes=classes)


def part(logits, y, shots=1):
    cluster = np.arange(len(y)).repeat(shots)
    return Part("", None, cluster, y[cluster], logits[cluster], logits[cluster], cluster % FOLDS, Clusters(cluster))


def scored(count, size, skill=2.0):
    y = torch.randint(count, (size,))
    return torch.randn(size, count) + skill * torch.eye(count)[y], y


def vetted(logits, y, are_picks=False, shots=1):
    count = logits.shape[1]
    return vet(model_of(count), part(logits, y, shots), are_picks, part(*scored(count, 200)))


@pytest.mark.parametrize("count", [2, 3, 10, 80])
def test_a_sample_is_borne_out_unless_it_is_off_by_one(count):
    logits, y = scored(count, 200, skill=3)
    assert vetted(logits, y) == Vetting(is_borne_out=True)
    assert vetted(logits, (y + 1) % count).is_refused


@pytest.mark.parametrize("count", [2, 4, 10])
def test_picks_that_are_all_errors_between_twin_classes_are_not_accused(count):
    logits, y = scored(count, 300)
    logits += 10 * torch.eye(count)[y ^ 1]
    assert vetted(logits, y, are_picks=True) == Vetting(is_borne_out=count > 2)


def test_a_field_that_sends_everything_to_one_class_is_not_blamed_on_the_answers():
    logits, y = scored(10, 100)
    logits[:, 3] += 8
    assert vetted(logits, y) == Vetting(is_borne_out=True)


def test_picks_that_are_all_misses_of_one_class_are_not_refused():
    y = torch.full((100,), 3)
    logits = torch.randn(100, 10) + 8 * torch.eye(10)[torch.randint(3, (100,))]
    assert vetted(logits, y, are_picks=True) == Vetting(is_borne_out=False)
    assert vetted(logits, y).is_refused


def test_a_few_answers_that_show_nothing_are_not_refused():
    logits, y = scored(10, 20, skill=0)
    assert not vetted(logits, y).is_refused


def test_a_rare_class_bears_a_sample_out():
    y = (torch.arange(100) < 4).long()
    assert vetted(torch.randn(100, 2) + 4 * torch.eye(2)[y], y).is_borne_out


def test_a_model_that_confuses_its_classes_on_data_too_is_the_one_at_fault():
    logits, y = scored(5, 400)
    rolled = logits.roll(1, 1)
    found = vet(model_of(5), part(rolled[:200], y[:200]), False, part(rolled[200:], y[200:]))
    assert found == Vetting(is_borne_out=True)


@pytest.mark.parametrize("shots", [1, 5])
def test_answers_of_other_rows_are_seldom_borne_out(shots):
    found = [vetted(*scored(5, 40, skill=0), shots=shots) for _ in range(100)]
    assert sum(one.is_borne_out for one in found) <= 5


def test_the_labels_of_a_multi_label_model_are_vetted_too():
    labels = LabelSets(("a", "b", "c"))
    model = SimpleNamespace(head=LabelHead(labels, [0.5] * 3), classes=labels)
    y = torch.randint(2, (300, 3))
    logits = torch.randn(300, 3) + 3 * y - torch.tensor([1.5, 1.5, 8])  # it misses the last label

    def of(answers):
        return vet(model, part(logits[:100], answers[:100]), False, part(logits[100:], y[100:]))

    assert of(y) == Vetting(is_borne_out=True)
    assert of(y.roll(1, 1)).is_refused and not of(1 - y).is_borne_out
