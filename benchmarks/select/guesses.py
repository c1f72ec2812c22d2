"""On the photo panel: the guess at accuracy, the audit that it narrows, and `diff`'s guess at which model is ahead."""

from itertools import combinations, groupby

import numpy as np
import torch
from scipy.stats import hypergeom
from torch import nn

import sorespot
from benchmarks.select import panel
from benchmarks.select.panel_cases import AUTO, Case
from benchmarks.support import panel_features as features
from benchmarks.support.common import kept, percent, publish
from benchmarks.support.panel_photos import main
from sorespot.core.stats import audit
from sorespot.core.stats.rates import wilson

PAIRS = [*panel.REPORTED_PAIRS, panel.NAMELESS_PAIR]
_AUDITED = 100
_DRAWS = 1000


def _by_confidence(case):
    """The mean confidence; and ATC, the share of the pool above the score that gives the reference's accuracy."""
    pool = case.outputs()[0].softmax(1)
    known = panel.outputs(case.folders, case.pair, case.reference)[0].softmax(1)
    error = float((known.argmax(1).numpy() != case.data.y[case.reference]).mean())
    scores = (lambda p: p.amax(1), lambda p: torch.special.xlogy(p, p).sum(1))
    return float(pool.amax(1).mean()), *(float((f(pool) >= f(known).quantile(error)).float().mean()) for f in scores)


def _random_width(is_wrong, size):
    """Of Wilson's interval, which also gets the credit for drawing from a finite pool."""
    errors = np.arange(size + 1)
    worth = (len(is_wrong) - 1) / max(1, len(is_wrong) - size)
    widths = [np.ptp(wilson(count * worth, size * worth)) for count in errors]
    return hypergeom.pmf(errors, len(is_wrong), is_wrong.sum(), size) @ widths


def audit_quality(risk, is_wrong):
    """Coverage; and its labels over those of a random sample with an interval as narrow."""
    generator = np.random.default_rng(0)
    inclusion = audit.probabilities(risk, _AUDITED)
    strata = audit.strata(risk, inclusion)
    surprise = audit.surprise_weights(risk, inclusion)

    def interval():
        drawn = audit.draw(strata, inclusion, generator)
        sample = audit.Sample(risk.sum(), 0, risk[drawn], inclusion[drawn], is_wrong[drawn].astype(float), surprise)
        return audit.error_interval([sample], len(risk))[1:]

    low, high = np.array([interval() for _ in range(_DRAWS)]).T
    sizes = range(_AUDITED // 2, len(risk), 5)
    matching = next((size for size in sizes if _random_width(is_wrong, size) <= (high - low).mean()), len(risk))
    return [float(((low <= is_wrong.mean()) & (is_wrong.mean() <= high)).mean()), _AUDITED / matching]


def result(folders, pair):
    def measured():
        case = Case(folders, pair)
        risks = [case.stack(encoders, wants_all=True).ranking().score for encoders in ((), AUTO)]
        guesses = [*_by_confidence(case), *(1 - float(risk.mean()) for risk in risks)]
        audits = [audit_quality(risk, case.is_wrong) for risk in risks]
        return {"truth": 1 - float(case.is_wrong.mean()), "guesses": guesses, "audits": audits}

    return kept(f"guess-{pair.title}", measured)


def mean_errors(folders, pairs=tuple(PAIRS)):
    return np.mean([np.abs(np.subtract((one := result(folders, pair))["guesses"], one["truth"])) for pair in pairs], 0)


def accuracy(folders):
    rows = [[pair.title, *map(percent, [(one := result(folders, pair))["truth"], *one["guesses"]])] for pair in PAIRS]
    rows.append(["**mean error**", "", *map(percent, mean_errors(folders))])
    rows.append(["the same, where tuned", "", *map(percent, mean_errors(folders, panel.TUNING_PAIRS))])
    header = ["Pair", "Truth", "Mean confidence", "ATC", "ATC by entropy", "`estimate`", "`--encoder auto`"]
    publish("panel-guess", header, rows)


def audits(folders):
    values = np.array([result(folders, pair)["audits"] for pair in PAIRS])
    titled = [*zip((pair.title for pair in PAIRS), values), ("**mean**", values.mean(0))]
    rows = [[title, *(f"{labels:.2f} ({percent(coverage)})" for coverage, labels in both)] for title, both in titled]
    publish("panel-audit", ["Pair", "Labels over a random sample's (coverage)", "With `--encoder auto`"], rows)


class _Lookup(nn.Module):
    """Each input spells the number of a row of logits."""

    def __init__(self, logits):
        super().__init__()
        self.register_buffer("logits", logits)

    def forward(self, x):
        digits = (255 * x.flatten(1)[:, :2]).round().long()
        return self.logits[(256 * digits[:, 0] + digits[:, 1]) % len(self.logits)]


def _guessed_change(old, new):
    size = len(old.pool)
    x = np.random.default_rng(0).integers(0, 256, (size, 8, 8), np.uint8)
    x[:, 0, 0], x[:, 0, 1] = np.divmod(np.arange(size), 256)
    models = [_Lookup(case.outputs()[0]) for case in (old, new)]
    encoders = features.stored_encoders(old.folders, old.pair.data, old.pool)
    options = {"classes": old.data.names.tolist(), "card": {"output": "logits"}, "cluster": "none", "quiet": True}
    summary = sorespot.diff(*models, x, encoder=encoders, **options).summary
    return [float(old.is_wrong.mean() - new.is_wrong.mean()), summary["guess"], summary["probably_ahead"]]


def which_is_ahead(folders):
    rows = []
    for data, pairs in groupby(panel.REPORTED_PAIRS, lambda pair: pair.data):
        for old, new in combinations([Case(folders, pair) for pair in pairs], 2):
            title = f"{data}, {old.pair.network} to {new.pair.network}"
            *changes, ahead = kept(f"ahead-{title}", lambda old=old, new=new: _guessed_change(old, new))
            rows.append([title, *(f"{100 * change:+.1f}".replace("-", "−") for change in changes), ahead or "neither"])
    publish("panel-ahead", ["OLD and NEW", "True change", "Guess", "Called ahead"], rows)


if __name__ == "__main__":
    main(accuracy, audits, which_is_ahead)
