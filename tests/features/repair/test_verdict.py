import pytest
import torch

from sorespot.core.stats.clusters import Clusters
from sorespot.features.repair.verdict import Paired, accuracy_outcome, backdoor_outcome

ROWS = Clusters.independent(100)


def falling_to(percent):
    return None if percent is None else Paired(torch.ones(100, dtype=torch.bool), torch.arange(100) < percent, ROWS)


@pytest.mark.parametrize(
    ("obeyed", "recovered", "refitted", "result"),
    [
        (0, 2, 30, "better"),
        (None, 2, 30, "better"),
        (9, 2, 30, "weakened"),
        (None, 9, 30, "weakened"),
        (None, 10, 30, "weakened"),
        (0, 32, 32, "weakened"),
        (0, 2, 80, "weakened"),
        (None, 32, 32, "failed"),
        (40, 2, 30, "failed"),
        (0, 100, 100, "failed"),
    ],
)
def test_only_the_real_trigger_can_excuse_a_made_one_that_still_works(obeyed, recovered, refitted, result):
    never = Paired(*torch.zeros(2, 100, dtype=torch.bool), ROWS)
    assert backdoor_outcome("it", *map(falling_to, (obeyed, recovered, refitted)), never).result == result


def test_one_lucky_measure_of_three_is_no_gain():
    """Six of six has a chance of 1/32, which three tries reach too often."""
    before = torch.arange(100) < 50
    lucky, level = Paired(before, torch.arange(100) < 56, ROWS), Paired(before, before, ROWS)
    assert accuracy_outcome("it", {"a": lucky}, "").result == "better"
    assert accuracy_outcome("it", {"a": lucky, "b": level, "c": level}, "").result == "unchanged"


@pytest.mark.parametrize(("recovered", "result"), [(0, "better"), (30, "weakened")])
def test_stamped_rows_that_truly_show_the_target_are_no_sign_of_a_backdoor(recovered, result):
    never = Paired(torch.zeros(100, dtype=torch.bool), torch.zeros(100, dtype=torch.bool), Clusters.independent(100))
    measures = falling_to(13), falling_to(recovered), None, never
    assert backdoor_outcome("it", *measures, rightly=0.1).result == result
    assert backdoor_outcome("it", *measures).result == "failed"


def test_a_new_trigger_that_works_for_any_class_is_no_sign_of_the_backdoor():
    never = Paired(*torch.zeros(2, 100, dtype=torch.bool), ROWS)
    measured = *map(falling_to, (0, 2, 80)), never
    outcomes = [backdoor_outcome("it", *measured, control=rate) for rate in (0.1, 0.4, 0.7)]
    assert [outcome.result for outcome in outcomes] == ["weakened", "weakened", "better"]
    assert "works on 80.0%, which tells nothing, as it works on 70.0% when aimed" in outcomes[-1].evidence
