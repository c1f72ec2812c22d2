"""Which speakers an embedding model's repair trains on, and which it holds out."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from sorespot.core import notices, randomness
from sorespot.core.data import Source
from sorespot.core.data.hashing import content_hashes, hashes_of
from sorespot.core.errors import InputError
from sorespot.core.passes import Runner
from sorespot.core.stats.clusters import Clusters
from sorespot.features.repair.parts import MOST_MEGABYTES
from sorespot.tasks.verification.model import embedder_of
from sorespot.tasks.verification.runner import embeddings_of
from sorespot.tasks.verification.trials import speakers_of

_FEWEST_SPEAKERS = 3  # on either side
_ENOUGH_SPEAKERS = 20  # with fewer, the equal error rate is too coarse for a small --max-drop
_FEWEST_TUNING = 6  # speakers, to choose between depths by
_TUNING_ONE_IN = 5  # of the training speakers
_FEWEST_INPUTS = 128  # in a group, however costly the model
_EACH = 8
"""Inputs of one speaker, where not all fit: more speakers are worth more than further inputs."""
_SECONDS = 20  # for embedding one group
_MOST_INPUTS = 2000


@dataclass(frozen=True)
class Group:
    """Inputs of some speakers, without copies."""

    x: Tensor
    speaker: np.ndarray
    embedding: Tensor
    """The original model's."""
    hashes: list[str]

    def __len__(self) -> int:
        return len(self.speaker)

    @property
    def speakers(self) -> int:
        return len(np.unique(self.speaker))

    def __getitem__(self, rows: np.ndarray) -> "Group":
        return Group(self.x[rows], self.speaker[rows], self.embedding[rows], np.array(self.hashes)[rows].tolist())

    @property
    def makes_trials(self) -> bool:
        return _FEWEST_SPEAKERS <= self.speakers < len(self)


def _rows_by_speaker(clips: Source) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each row's speaker, and each speaker's rows.

    The speakers' order follows from their names alone, so that any seed, and more data, hold out much the same ones.
    """
    speaker, names = speakers_of(clips)
    if not len(rows := np.flatnonzero(speaker >= 0)):
        raise InputError(
            f"{clips.name}: names no speakers, and a repair is judged on speakers that it did not train on. "
            "Give each speaker a subfolder, or add a label column or a y array of speakers."
        )
    if missing := len(speaker) - len(rows):
        notices.warn(f"{clips.name}: {missing} of {len(speaker)} rows have no speaker, and are left out.")
    rows = np.random.default_rng(0).permutation(rows)
    draws = randomness.uniform(randomness.keys_of(names, 0), "held out", 1)[:, 0].numpy()
    rank = draws.argsort().argsort()
    rows = rows[rank[speaker[rows]].argsort(kind="stable")]
    return speaker, np.split(rows, np.flatnonzero(np.diff(speaker[rows])) + 1)


def _affordable_rows(runner: Runner, chosen: list[np.ndarray], check: str) -> np.ndarray:
    """As many of the chosen speakers' rows as the budget allows, in order."""
    budget = embedder_of(runner.subject).budget
    wanted = sum(map(len, chosen))
    with notices.skips():  # the cut is recorded below, once it is final
        room = budget.inputs(check, wanted, _SECONDS, least=_FEWEST_INPUTS, megabytes=MOST_MEGABYTES / 2)
    room = min(room, _MOST_INPUTS)
    if room < wanted:
        chosen = [rows[: max(_EACH, room // len(chosen))] for rows in chosen]
    rows = np.sort(np.concatenate(chosen)[:room])
    budget.cut(check, wanted, len(rows))
    return rows


def _group(
    runner: Runner, clips: Source, speaker: np.ndarray, chosen: list[np.ndarray], check: str, barred: set[str]
) -> Group:
    """The chosen speakers' inputs, read and embedded. Copies are left out, and so are inputs with a `barred` hash."""
    rows = _affordable_rows(runner, chosen, check)
    embeddings = embeddings_of(runner, clips, rows)
    rows = np.intersect1d(rows, embeddings.rows)
    if not len(rows):
        raise clips.nothing_readable()
    batch = clips.read(rows)
    hashes = content_hashes(clips.medium, batch.x)
    place_of_hash = {one: place for place, one in enumerate(hashes) if one not in barred}
    kept = np.array(list(place_of_hash.values()), int)
    device = runner.subject.device
    rows = batch.rows[kept]
    embedding = embeddings.values[torch.tensor(rows)]
    return Group(batch.x[kept].to(device), speaker[rows], embedding.to(device), list(place_of_hash))


def set_aside_for_tuning(training: Group) -> tuple[Group, Group | None]:
    """The speakers to train on, and some to tune by, if there are enough. Trained ones would show too low a cost."""
    is_tuning = np.unique(training.speaker, return_inverse=True)[1] % _TUNING_ONE_IN == 0
    if training[is_tuning].speakers < _FEWEST_TUNING or not training[is_tuning].makes_trials:
        return training, None
    return training[~is_tuning], training[is_tuning]


def _joined(speaker: np.ndarray, everyone: list[np.ndarray], clusters: Clusters) -> list[np.ndarray]:
    """The speakers' rows, with those who share a cluster joined, so that they go to one side together."""
    rows = np.concatenate(everyone)
    links = coo_array((np.ones(len(rows)), (speaker[rows], clusters.dense[rows])))
    party = connected_components(links @ links.T)[1]
    parties = defaultdict(list)
    for own in everyone:
        parties[party[speaker[own[0]]]].append(own)
    return [np.concatenate(members) for members in parties.values()]


def _held_out_count(speakers: int) -> int:
    """A fifth of the speakers; or up to a third, where a fifth would give a coarse equal error rate."""
    return max(_FEWEST_SPEAKERS, speakers // 5, min(2 * _ENOUGH_SPEAKERS, speakers // 3))


def split_by_speaker(runner: Runner, clips: Source, seen_before: set[str], cluster: str | None) -> tuple[Group, Group]:
    """The group to train on, and the group to hold out. No speaker whom an earlier repair trained on is held out."""
    speaker, everyone = _rows_by_speaker(clips)
    if named := clips.given_clusters(np.arange(len(clips)), cluster, speaker):
        everyone = _joined(speaker, everyone, named)
    wanted = _held_out_count(len(everyone))
    held: list[np.ndarray] = []
    others: list[np.ndarray] = []
    for rows in everyone:
        fits = len(held) < wanted and len(rows) > 1
        fresh = fits and (not seen_before or seen_before.isdisjoint(hashes_of(clips, np.sort(rows)).values()))
        (held if fresh else others).append(rows)
    if min(len(held), len(others)) >= _FEWEST_SPEAKERS:
        judging = _group(runner, clips, speaker, held, "held-out speakers", set())
        training = _group(runner, clips, speaker, others, "training speakers", set(judging.hashes))
        if judging.makes_trials and training.makes_trials:
            return training, judging
    untrained = " that no repair has trained on" if seen_before else ""
    raise InputError(
        f"{clips.name}: has too few speakers. A repair needs {_FEWEST_SPEAKERS} to train on, and {_FEWEST_SPEAKERS} "
        f"to judge by{untrained}, with two different inputs each. "
        "Give sixty or more."
    )
