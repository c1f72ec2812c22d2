import pytest
import torch
import torch.nn.functional as F
from helpers import keys, subject_for
from torch import nn

from sorespot.core.data.classes import Classes
from sorespot.core.model.head import Head
from sorespot.core.search.methods import SEARCHES
from sorespot.core.search.spaces import Bound
from sorespot.core.search.state import SearchState
from sorespot.tasks.classification.head import ClassHead


def test_one_class_of_many_on_paper():
    head, logits, y = ClassHead(Classes("abc")), torch.tensor([[1.0, 2, 5]]).log(), torch.tensor([1])
    assert (head.decide(logits), head.failure_mode(logits, y), head.is_wrong(head.decide(logits), y)) == (2, 2, True)
    scores = [head.margin(logits, y).exp(), head.log_odds(logits, y).exp(), head.loss(logits, y).exp()]
    assert torch.cat([*scores, head.confidence(logits)]).tolist() == pytest.approx([2 / 5, 3, 4, 5 / 8])
    assert [float(value) for value in head.risk(head.probabilities(logits), y)] == pytest.approx([6 / 8, 2])


class Switches(Head):
    """Independent labels, to show that the searches know nothing of classes. One is a same-or-different trial."""

    def __init__(self, count):
        self.failure_modes = self.rival_count = count

    def logits(self, outputs):
        return outputs

    def probabilities(self, logits):
        return logits.sigmoid()

    def certainty(self, y):
        return y.float()

    def decide(self, logits):
        return (logits > 0).long()

    def likeliest(self, probabilities):
        return (probabilities > 0.5).long()

    def margin(self, logits, y):
        return (logits * (2 * y - 1)).amin(1)

    def log_odds(self, logits, y):
        return (logits * (1 - 2 * y)).logsumexp(1)

    def loss(self, logits, target):
        return F.binary_cross_entropy_with_logits(logits, target.float(), reduction="none").sum(1)

    def rivals(self, logits, y):
        against = logits * (1 - 2 * y)
        return against - against.amax(1, keepdim=True).clamp_min(0)

    def aim(self, y, mode):
        return y ^ F.one_hot(mode, self.failure_modes)

    def risk(self, probabilities, decided):
        wrong = (probabilities - decided).abs()
        return 1 - (1 - wrong).prod(1), wrong.argmax(1)


@pytest.mark.parametrize("labels", [1, 3])
@pytest.mark.parametrize("search", ["race", "pgd", "deepsensor", "climb"])
def test_the_searches_serve_another_kind_of_head(labels, search):
    net, x = nn.Sequential(nn.Flatten(), nn.Linear(36, 8), nn.Tanh(), nn.Linear(8, labels)), torch.rand(20, 1, 6, 6)
    net[3].bias.data -= net(x).mean(0).detach()
    subject = subject_for(net, 6)
    subject.head = Switches(labels)
    state = SearchState(
        subject, x, subject.predict(x), keys(20), Bound("natural" if search == "climb" else "linf", 0.2)
    )
    SEARCHES[search](state)
    assert len(state.finds) >= 10
    for (seed, label), find in state.finds.items():
        assert net(find.x[None])[0, label] * net(x[[seed]])[0, label] < 0
