"""Joining the backdoors that a search found with those that the training rows show."""

from collections.abc import Sequence
from dataclasses import replace

from sorespot.features.diagnose.backdoor import Backdoor
from sorespot.features.diagnose.planted import TELLING_ROWS, Planted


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
