"""NSS: rank inputs by how far the sensitive neurons move between an input and its partner.

The partner is the input's unmutated original where those are given, and otherwise a fresh mutant of it.
"""

from functools import partial

import numpy as np
from torch import Tensor

from sorespot.core.data import Source
from sorespot.core.errors import InputError
from sorespot.core.model import Subject
from sorespot.core.neural.sensitivity import mean_sensitivity, most_sensitive, sensitivities
from sorespot.core.passes import joined
from sorespot.core.store import Records
from sorespot.features.select.ranking import Ranking, RankingRequest, outcome

SAMPLE_SHARE = 0.1
# The mean has settled long before this; a tenth of a huge pool would add a fifth to the cost.
MAX_SAMPLE = 10_000


def _scores(
    sensitive: Tensor, originals: Source | None, seed: int, subject: Subject, pool: Source, rows: np.ndarray
) -> Records:
    parts: list[Records] = [{"row": rows[:0]}]
    for read, logits, moved in sensitivities(originals, seed, subject, pool, rows):
        measured = outcome(subject.head, logits) | {"score": moved[:, sensitive].sum(1)}
        parts.append({"row": read} | {name: values.cpu().numpy() for name, values in measured.items()})
    return joined(parts)


def nss(request: RankingRequest) -> Ranking:
    runner = request.runner
    pool = request.pool
    originals = request.originals
    if originals is not None and len(originals) != len(pool):
        raise InputError(
            f"{originals.name}: has {len(originals)} inputs, but the pool has {len(pool)}. "
            "Give one original for each row of the pool, in the same order."
        )
    sample = runner.sample(pool, min(max(round(SAMPLE_SHARE * len(pool)), 20), MAX_SAMPLE), "nss sample")
    sensitive = most_sensitive(mean_sensitivity(runner, pool, sample, originals))
    records = runner.run(pool, partial(_scores, sensitive, originals, runner.seed), "nss", key=request.key())
    return Ranking.of(records, records["score"])
