"""NSS on the grocery model and the voice encoder."""

import numpy as np

import sorespot
from benchmarks.across_commands import voices
from benchmarks.support import photo_features
from benchmarks.support.common import card_of, kept, main, percent, publish, subject_of
from sorespot.core.model import Recipe

POOL = 600
RANKERS = ("nss", "margin")


def _rates(wrong, card, pool, **options):
    picks = (sorespot.select(card, pool, budget="10%", method=method, quiet=True, **options).ids for method in RANKERS)
    return [np.mean([pick in wrong for pick in ids]) for ids in picks]


def _on_photos(shared):
    subject, (source, y, _) = subject_of(shared, photo_features.GROCERY), photo_features.photos(shared, "pool")
    rows = photo_features.half(len(y), 1)[:POOL]
    x = source.read(rows).x
    wrong = set(map(str, np.flatnonzero(subject.predict(x).numpy() != y[rows])))
    return [len(wrong) / POOL, *_rates(wrong, subject, x)]


def _on_voices(shared):
    """Noise gives a short list enough errors to count."""
    card, clips, listed = (
        card_of(shared, voices.VOICES),
        voices.clips(shared, "pool-labels.csv", 10),
        voices.listed(shared),
    )
    pool = {name: clips[name] for name in ("x", "id")}
    trials = [listed[row] for row in np.random.default_rng(0).permutation(len(listed))[:POOL]]
    settled = {"threshold": sorespot.evaluate(card, pool, trials=trials, quiet=True).summary["threshold"]}
    wrong = set(sorespot.replay(card, pool, trials=trials, card=settled, quiet=True).failed)
    subject = Recipe(card, settled).build()
    return [len(wrong) / POOL, *_rates(wrong, subject, pool, trials=[trial[1:] for trial in trials])]


def sensitivity(shared):
    pools = {"grocery photos": _on_photos} if photo_features.available(shared) else {}
    pools |= {"voice trials, noise at 10 dB": _on_voices} if voices.available(shared) else {}
    rows = [
        [name, *map(percent, kept(f"nss{rates.__name__}", lambda r=rates: r(shared)))] for name, rates in pools.items()
    ]
    publish("nss-real", ["Errors, %", "In the pool", *(f"Among `{name}`'s picks" for name in RANKERS)], rows)


if __name__ == "__main__":
    main(sensitivity)
