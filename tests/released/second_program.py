"""What a user's program gained with format 2: `evaluate`, `diff` and verification. It is read as program.py is."""

from released.program import CARD, POOL, REFERENCE, Findings

import sorespot

VOICE, SPEAKERS = "voice.toml", "speakers.npz"


def run():
    found = Findings()
    rules = ["accuracy>=0.5", "recall[*]>=99%"]
    measured = sorespot.evaluate(CARD, POOL, require=rules, junit="rules.xml")
    fields = ("accuracy", "low", "high", "recall", "slices", "broken")
    found.keep("evaluate", measured, **{name: getattr(measured, name) for name in fields})

    compared = sorespot.diff(CARD, "repaired/model.toml", "unlabelled.npy", from_="versions", budget=3, tolerance=1)
    fields = ("verdict", "change", "low", "high", "fixed", "regressed", "to_label")
    found.keep("diff", compared, layers=sorted(compared.layers), **{name: getattr(compared, name) for name in fields})
    whole = sorespot.diff(CARD, "repaired/model.safetensors", REFERENCE, tolerance=5)
    found.keep("diff-labelled", whole, verdict=whole.verdict, interval=[whole.low, whole.high])

    verified = sorespot.evaluate(VOICE, SPEAKERS, far="5%")
    keys = ("eer", "min_dcf", "threshold", "false_accepts", "false_rejects", "speakers")
    found.keep("verification", verified, accuracy=verified.accuracy, **{key: verified.summary[key] for key in keys})
    replayed = sorespot.replay(VOICE, "voice-suite", baseline="voice-baseline", max_failures=0)
    found.keep("voice-gate", replayed, failed=replayed.failed, regressed=replayed.regressed)
    audited = sorespot.estimate(VOICE, SPEAKERS, trials="trials.txt", from_="voice-round", labels="voice-round")
    found.keep(
        "voice-estimate", audited, accuracy=audited.accuracy, inside=audited.low < audited.accuracy < audited.high
    )
    return found
