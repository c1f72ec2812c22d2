"""A backdoor as a finding: its words, its classes, and the neurons that carry it."""

import torch.nn.functional as F
from torch import Tensor

from sorespot.core.model import Subject
from sorespot.core.neural.excitable import has_shapley
from sorespot.core.neural.shapley import Games
from sorespot.core.search.triggers import Triggers
from sorespot.features.diagnose.backdoor import Backdoor
from sorespot.features.diagnose.findings import Finding

_FEWEST_GAMES = 8
_MOST_GAMES = 64
_PASSES_FOR_A_GAME = 6
_LAST_LAYERS = 4
_NEURONS_OF_A_LAYER = 3


def _carriers(subject: Subject, trigger: Triggers, x: Tensor, y: Tensor) -> list[dict[str, object]]:
    """The neurons of the last layers that carry most of the trigger's effect, each with its share of its layer's."""
    count = min(_MOST_GAMES, max(_FEWEST_GAMES, subject.budget.passes(1) // _PASSES_FOR_A_GAME))
    seeds = x[:count]
    layers = subject.encoder.key_layers[-_LAST_LAYERS:]
    games = Games(subject, seeds, trigger.on(subject.medium, seeds), y[:count])
    neurons: list[dict[str, object]] = []
    for layer, values in zip(layers, games.midpoint(layers)[1]):
        shares = F.normalize(values.mean(0).clamp_min(0), p=1, dim=0)
        top = shares.topk(min(_NEURONS_OF_A_LAYER, layer.channels))
        for neuron, share in zip(top.indices.tolist(), top.values.tolist()):
            neurons.append({"layer": layer.name, "neuron": neuron, "share": share})
    return neurons


def finding_of(subject: Subject, found: Backdoor, x: Tensor, y: Tensor) -> Finding:
    """The backdoor as a finding. `x` and `y` are the inputs that its triggers were tried on."""
    names = subject.classes.names
    sources = found.sources.tolist()
    becomes = found.becomes.tolist()
    target = names[found.targets[0]] if len(found.targets) == 1 else None
    mapping = None if target is not None else {names[source]: names[becomes[source]] for source in sources}
    possible_sources = len(names) if target is None else len(names) - 1
    moves_all = len(sources) >= possible_sources
    evidence = found.why
    neurons = []
    form = None
    if found.recovered:
        trigger = found.recovered[0].trigger
        moved = trigger.becomes[0, y] != y
        form = trigger.form.name
        whose = "other classes" if moves_all else " or ".join(f'"{names[source]}"' for source in sources)
        where = f'of {whose} to "{target}"' if target is not None else "to a wrong class that depends on their own"
        tried = f"{found.measures['success']:.0%} of {found.measures['tried_on']} inputs"
        evidence = f"A recovered trigger ({form}) sends {tried} {where}, though it was not fitted to them. {evidence}"
        neurons = _carriers(subject, trigger, x[moved], y[moved]) if has_shapley(subject) else []
    if not found.is_firm:
        evidence += " Both kinds of evidence are borderline, but they agree."
    return Finding(
        "backdoor" if found.is_firm else "suspicious",
        evidence,
        target,
        {**found.measures, "trigger": form, "neurons": neurons},
        None if moves_all else tuple(names[source] for source in sources),
        mapping,
    )
