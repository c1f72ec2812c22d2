"""Which searches for a trigger a model allows, and how their results join those from the training rows."""

from collections.abc import Sequence
from dataclasses import replace

from sorespot.core import notices
from sorespot.features.diagnose import class_pairs, one_target, screening, sounds
from sorespot.features.diagnose.backdoor import Backdoor, Hunt
from sorespot.features.diagnose.planted import TELLING_ROWS, Planted

_SECONDS = 600
_IN_FULL_SECONDS = 300
"""A model for which the full search takes longer is screened."""


def searched(hunt: Hunt, hints: Sequence[Planted], effort: float) -> list[Backdoor] | None:
    """None where no search could be made."""
    subject, classes, budget = hunt.subject, len(hunt.classes), hunt.subject.budget
    if subject.medium.name == "audio":
        return (
            sounds.sound_backdoors(hunt) if budget.allows("backdoor", sounds.cost(classes), _SECONDS, effort) else None
        )
    if not subject.encoder.can("gradients"):
        notices.skip("backdoor", f"it needs gradients, but {subject.encoder.lacks['gradients']}")
        return None
    passes = one_target.cost(classes)
    if passes > max(1, effort) * budget.passes(_IN_FULL_SECONDS):
        if not budget.allows("backdoor", screening.COST, _SECONDS, effort):
            return None
        needed = -(-passes // budget.passes(_IN_FULL_SECONDS))
        notices.skip(
            "fitted triggers",
            "a model of this size is screened with a bank of rough triggers, and only the likeliest are refined; "
            f"--effort {needed} fits some to every class",
        )
        return screening.screened_backdoors(hunt)
    if not budget.allows("backdoor", passes, _SECONDS, effort):
        return None
    surveyed = one_target.survey(hunt)
    found = one_target.one_target_backdoors(hunt, surveyed)
    check = "triggers for one source class or many targets"
    if any(backdoor.is_firm for backdoor in found):
        return found
    if classes > 2 and budget.allows(check, passes + class_pairs.cost(classes), _SECONDS, effort):
        narrow = class_pairs.pair_backdoors(hunt, surveyed, [hint.becomes for hint in hints])
        # A backdoor with many targets, or one source, also eases the way to a target for all classes.
        return narrow if narrow and (narrow[0].is_firm or not found) else found
    return found


def _of_rows(group: Planted) -> Backdoor:
    count = int(group.members.sum())
    why = (
        f"{count:,} training rows share something that sets their neurons apart, and that the clean inputs lack. "
        f"The model obeys their labels, though by its early neurons {group.disputed:.0%} show another class."
    )
    measures = {"rows": count, "blur": group.blur, "disputed": group.disputed}
    return Backdoor(group.becomes, group.is_firm, why, measures, planted=group)


def joined(found: Sequence[Backdoor], groups: Sequence[Planted]) -> list[Backdoor]:
    """Two kinds of evidence for one backdoor make it firm, unless both are faint. The clearest first."""
    backdoors = list(found)
    for group in groups:
        of_rows = _of_rows(group)
        for place, known in enumerate(backdoors):
            agree = (known.becomes.cpu() == of_rows.becomes)[of_rows.sources]
            if known.planted is None and agree.float().mean() >= min(0.5, len(known.sources) / len(agree)):
                # The rows show a mapping on hundreds of real examples, but tell one source from all less surely.
                by_rows = len(of_rows.targets) > 1 or (not known.is_firm and len(of_rows.sources) > len(known.sources))
                backdoors[place] = replace(
                    known,
                    becomes=of_rows.becomes if by_rows else known.becomes,
                    is_firm=known.is_firm or group.confirms,
                    why=f"{known.why} {of_rows.why}",
                    measures=of_rows.measures | known.measures,
                    planted=of_rows.planted,
                )
                break
        else:
            backdoors += [of_rows] * (of_rows.measures["rows"] >= TELLING_ROWS)
    backdoors.sort(key=lambda backdoor: (not backdoor.is_firm, backdoor.planted is None))
    return [backdoor for rank, backdoor in enumerate(backdoors) if backdoor.is_firm or not rank]
