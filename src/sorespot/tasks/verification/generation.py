"""Generated tests of a verifier. Each is saved with the half that it was held against."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from sorespot.core import notices
from sorespot.core.data.source import Source
from sorespot.core.encoders import Embedded, Pretrained
from sorespot.core.medium import Preview
from sorespot.core.runs.folder import Files
from sorespot.features.generate.report import Tests
from sorespot.tasks.verification.trials import AGAINST_PATH, AGAINST_X, Trials


class TrialTests(Tests):
    seeds: Trials

    @classmethod
    def usual_limit(cls, seeds: Source) -> int | None:
        if not (isinstance(seeds, Trials) and seeds.drawn and len(seeds) > len(seeds.clips)):
            return None
        notices.skip("trials drawn", f"{len(seeds.clips):,} of {len(seeds):,} were seeds; --limit sets that")
        return len(seeds.clips)

    def summary(self) -> dict[str, int]:
        """The tests of each kind, and the seeds that they were sought from."""
        tests = self.suite.labels
        seeds = self.suite.seeds_by_class
        counts = int((tests == 0).sum()), int((tests == 1).sum()), seeds.get(0, 0), seeds.get(1, 0)
        return dict(zip(("false_accepts", "false_rejects", "different_seeds", "same_seeds"), counts))

    def companions(self) -> tuple[dict[str, list[object]], dict[str, Any], Files]:
        trials = self.seeds
        rows = self.suite.tests["row"]
        medium = self.seeds.clips.medium
        x = self.suite.inputs(medium.levels)[:, 1]
        against = trials.pairs[rows, 0].tolist()
        paths = [f"against/{clip}{medium.test_suffix}" for clip in against]
        columns: dict[str, list[object]] = {
            "against": [trials.clips.ids[clip] for clip in against],
            AGAINST_PATH: [*paths],
            "trial": [trials.ids[row] for row in rows.tolist()],
            "threshold": [repr(self.threshold)] * len(rows),
        }
        arrays = {AGAINST_X: medium.export(x)} | {
            name: np.array(columns[name], str) for name in ("against", "threshold")
        }
        return columns, arrays, [(path, medium.encode(half)) for path, half in dict(zip(paths, x)).items()]

    @property
    def describing_names(self) -> Sequence[str]:
        return ()

    def changed_inputs(self, tests: np.ndarray) -> Tensor:
        return super().changed_inputs(tests)[:, 0]

    def seen_by(self, encoder: Pretrained, rows: np.ndarray) -> tuple[Embedded, Callable[[], Tensor]]:
        """A trial is judged by one number: the cosine of its halves, less what all inputs share."""
        trials = self.seeds
        clips = encoder.embedded(trials.clips, trials.pairs[rows].ravel(), "seeds")
        centre = clips.values.mean(0)
        rows = trials.usable(rows, clips.rows)

        def half(rows: np.ndarray, side: int) -> Tensor:
            return clips.values[np.searchsorted(clips.rows, trials.pairs[rows, side])]

        def cosines(changed: Tensor, rows: np.ndarray) -> Tensor:
            return F.cosine_similarity(changed - centre, half(rows, 0) - centre)[:, None]

        known = Embedded(rows, cosines(half(rows, 1), rows))
        return known, lambda: cosines(self.embedded_by(encoder), self.suite.tests["row"])

    def views(self, seed: Tensor, test: Tensor, length: int) -> list[tuple[str, Preview]]:
        return [("against", self.seeds.clips.medium.preview(seed[1])), *super().views(seed[0], test[0], length)]

    def failures(self) -> tuple[list[str], list[tuple[str, str]]]:
        accepts, rejects, different, same = self.summary().values()
        note = f"It let in {accepts:,} of {different:,} impostors, and shut out {rejects:,} of {same:,} others."
        return [note], [(f"{accepts:,}", "false accepts"), (f"{rejects:,}", "false rejects")]
