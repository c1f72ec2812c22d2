"""Beyond the list of trials: every speaker against every other. Who passes for many, and how close do some come?"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sorespot.core import notices
from sorespot.core.passes import Runner
from sorespot.core.runs.labelling import previews
from sorespot.core.runs.report import Bar, Section, Table, Tile
from sorespot.features.evaluate.scorecard import percent
from sorespot.tasks.verification.runner import embeddings_of
from sorespot.tasks.verification.trials import SpeakerMap, Trials

_MOST_SPEAKERS = 1000
_MOST_EACH = 8  # clips of one
_FEWEST_SPEAKERS = 3  # with two, the closest impostor is the only one
_PASSES = 0.5  # the share of its attempts at which a speaker is said to pass for another
_BELOW_ANY_COSINE = -2
_SHOWN = 8


@dataclass(frozen=True)
class Wolf:
    """A speaker who passes for many others, as biometrics calls one."""

    name: str
    clip: int
    passes_for: int
    """How many others accept at least half of this one's attempts."""
    accepted: float


@dataclass(frozen=True)
class Impostors:
    speakers: int
    at_random: float
    closest: float
    """The false-accept rate of the one impostor who is most like each speaker."""
    wolves: list[Wolf]


def _between_speakers(values: Tensor, member: Tensor) -> Tensor:
    """Means over pairs of clips, for each pair of speakers. NaN on the diagonal, and where a speaker has no clip."""
    sizes = member.sum(0)
    return (member.T @ values @ member / sizes.outer(sizes)).fill_diagonal_(torch.nan)


def _closest_impostors_rate(cosines: Tensor, accepted: Tensor, member: Tensor, is_odd: Tensor) -> float:
    """How often the impostor who is most like a speaker is accepted, on average.

    The closest is chosen on half of the clips and tried on the others, or luck would count as likeness.
    """
    choosing = member.masked_fill(is_odd[:, None], 0)
    trying = member.masked_fill(~is_odd[:, None], 0)
    closest = _between_speakers(cosines, choosing).nan_to_num(_BELOW_ANY_COSINE).argmax(1, keepdim=True)
    return float(_between_speakers(accepted, trying).gather(1, closest).nanmean())


def impostors_among(runner: Runner, trials: Trials, speaker_map: SpeakerMap, threshold: float) -> Impostors | None:
    """Try a few clips of each speaker against those of all others. None without speakers, or with too few."""
    if not speaker_map.is_labelled:
        notices.skip("closest impostors", "they need the inputs' speakers. Give DATA as subfolders or a table of those")
        return None
    embeddings = embeddings_of(runner, trials.clips, trials.pairs)
    generator = np.random.default_rng(runner.seed)
    rows = generator.permutation(embeddings.rows[speaker_map.speaker[embeddings.rows] >= 0])
    rows = rows[speaker_map.speaker[rows].argsort(kind="stable")]
    speakers, starts, sizes = np.unique(speaker_map.speaker[rows], return_index=True, return_counts=True)
    if len(speakers) < _FEWEST_SPEAKERS:
        return None
    if len(speakers) > _MOST_SPEAKERS:
        notices.skip("closest impostors", f"they were sought among {_MOST_SPEAKERS:,} of {len(speakers):,} speakers")
    chosen = np.sort(generator.permutation(len(speakers))[:_MOST_SPEAKERS])

    # For each clip that is used: its speaker among the chosen, and its place among that speaker's clips.
    speaker, place = np.nonzero(np.arange(_MOST_EACH) < sizes[chosen, None])
    points = embeddings.values[rows[starts[chosen][speaker] + place]]
    member = torch.eye(len(chosen))[speaker]
    cosines = points @ points.T
    accepted = (cosines > threshold).float()
    rates = _between_speakers(accepted, member)

    everyone = [
        Wolf(
            name=speaker_map.names[speakers[at]],
            clip=int(rows[starts[at]]),
            passes_for=int((own >= _PASSES).sum()),
            accepted=float(own.nanmean()),
        )
        for at, own in zip(chosen, rates)
    ]
    return Impostors(
        speakers=len(chosen),
        at_random=float(rates.nanmean()),
        closest=_closest_impostors_rate(cosines, accepted, member, torch.from_numpy(place % 2 == 1)),
        wolves=sorted((wolf for wolf in everyone if wolf.accepted), key=lambda wolf: -wolf.accepted)[:_SHOWN],
    )


def impostor_section(found: Impostors, trials: Trials) -> Section:
    text = (
        f"Each of {found.speakers:,} speakers was tried against all the others, at the threshold in use. An impostor "
        f"at random is accepted in {found.at_random:.2%} of attempts, and the one who is most like the speaker in "
        f"{percent(found.closest)}. "
    )
    if not found.wolves:
        return Section("Impostors", text)

    def tiles() -> list[Tile]:
        views = previews(trials.clips, [wolf.clip for wolf in found.wolves])
        return [Tile([("", view)], wolf.name, trials.clips.ids[wolf.clip]) for wolf, view in zip(found.wolves, views)]

    rows = [[wolf.name, Bar(wolf.accepted, percent(wolf.accepted)), wolf.passes_for] for wolf in found.wolves]
    table = Table(["Speaker", "Attempts accepted", "Others for whom it mostly passes"], rows)
    return Section("Impostors", f"{text}These pass for others most often.", table=table, tiles=tiles)
