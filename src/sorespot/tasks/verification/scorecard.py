"""The scorecard of a verification model. Its first question is which threshold to use."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor

from sorespot.core import notices
from sorespot.core.chance import Misfit
from sorespot.core.costs import MistakeCosts
from sorespot.core.data.label_arrays import is_known
from sorespot.core.errors import count
from sorespot.core.passes import Outputs, Runner
from sorespot.core.runs.labelling import previews
from sorespot.core.runs.report import Opens, Section, Table, Tile
from sorespot.core.runs.report.charts import Curves, Line
from sorespot.core.runs.report.gallery import metadata_key
from sorespot.core.stats.equal_errors import ScoredTrials
from sorespot.core.stats.rates import Rate
from sorespot.core.stats.thresholds import TARGET_PRIOR, Sweep
from sorespot.features.evaluate.row_scorecard import RowScorecard
from sorespot.features.evaluate.scorecard import Truth, percent, ratio
from sorespot.tasks.verification.head import TrialHead
from sorespot.tasks.verification.impostors import Impostors, impostor_section, impostors_among
from sorespot.tasks.verification.trials import SpeakerMap, Trials

_USUAL_RATES = (0.1, 0.01, 0.001, 0.0001)
_FEWEST_FALSE_ACCEPTS = 3  # a rate is offered only where the impostors are enough for so many errors at it
_REVERSED_AUROC = 0.25
_MOST_GROUPS = 12
_TILES = 6  # of each kind of error


def _fine(rate: float, low: float, high: float) -> str:
    return "–" if np.isnan(rate) else f"{rate:.2%} ({low:.2%} to {high:.2%})"


def _error_cells(choice: Mapping[str, Any], group: dict[str, str]) -> list[Opens]:
    """The false accepts and the false rejects at one threshold."""
    threshold = choice["threshold"]
    return [
        Opens(_fine(**choice["false_accepts"]), group | {"label": "different", "cosine": f"{threshold}.."}),
        Opens(_fine(**choice["false_rejects"]), group | {"label": "same", "cosine": f"..{threshold}"}),
    ]


@dataclass(frozen=True)
class TrialScorecard(RowScorecard):
    speaker_map: SpeakerMap | None = None
    impostors: Impostors | None = None
    wanted_rates: Sequence[float] = ()
    prior: float = TARGET_PRIOR

    MEASURES = ("accuracy", "eer", "min_dcf", "false_accepts", "false_rejects", "auroc")
    WITH_INTERVALS = (*RowScorecard.WITH_INTERVALS, "eer", "min_dcf", "false_accepts", "false_rejects")
    GROUP_MEASURES = ("false_accepts", "false_rejects", "eer")
    WITHOUT_THRESHOLD = ("eer", "min_dcf", "auroc")
    LOWER_IS_BETTER = ("eer", "min_dcf", "false_accepts", "false_rejects")
    TITLES: ClassVar = {"eer": "EER", "min_dcf": "minDCF", "auroc": "AUROC"}
    NOUN = ROW_NOUN = "trial"
    CLASSES_TITLE = None
    ON_CONDITIONS = " Half of the trials are of each kind, and only the second half of a trial is changed."

    @classmethod
    def judges(cls, y: np.ndarray) -> np.ndarray:
        return is_known(y)

    @classmethod
    def recorded(cls, y: np.ndarray, seen: Outputs) -> dict[str, Tensor]:
        assert isinstance(seen.subject.head, TrialHead)
        return super().recorded(y, seen) | {"score": seen.subject.head.cosines(seen.logits)}

    @classmethod
    def measured(cls, runner: Runner, truth: Truth, cluster: str | None) -> Self:
        card = super().measured(runner, truth, cluster)
        speaker_map = card.trials.speakers(truth.y)
        if not speaker_map.is_labelled and not cluster:
            notices.skip("speakers", "DATA does not name them, so for the intervals they were told from the trials")
        if not card.sweep.has_both_kinds:
            notices.skip("equal error rate", "it needs trials of both kinds")
        impostors = impostors_among(runner, card.trials, speaker_map, card.threshold)
        return replace(card, speaker_map=speaker_map, impostors=impostors)

    def wanting(self, rates: Sequence[float], prior: float, costs: MistakeCosts | None) -> Self:
        impostors = int((self.matches.truth == 0).sum())
        for rate in (rate for rate in rates if rate * impostors < _FEWEST_FALSE_ACCEPTS):
            needed = f"{_FEWEST_FALSE_ACCEPTS / rate:,.0f} trials of different speakers, and there are {impostors:,}"
            notices.skip(f"--far {100 * rate:g}%", f"telling that rate takes {needed}")
        return replace(self, wanted_rates=rates, prior=prior)

    def misfit(self) -> Misfit | None:
        """A list whose 0 and 1 seem reversed was refused when it was read, so one that gets here says it in words."""
        misfit = super().misfit()
        return replace(misfit, may_be_meant=True) if misfit and self.sweep.auroc < _REVERSED_AUROC else misfit

    @property
    def trials(self) -> Trials:
        assert isinstance(self.source, Trials)
        return self.source

    @property
    def threshold(self) -> float:
        assert isinstance(self.subject.head, TrialHead)
        return self.subject.head.threshold

    @cached_property
    def speakers(self) -> int:
        assert self.speaker_map
        return len(np.unique(self.speaker_map.speaker[self.trials.pairs[self.rows]]))

    @cached_property
    def scored(self) -> ScoredTrials:
        return ScoredTrials(self.matches.worst_scores(), self.matches.truth == 1, self.matches.clusters, self.prior)

    @property
    def sweep(self) -> Sweep:
        return self.scored.sweep

    def columns(self) -> dict[str, Any]:
        scores = np.zeros(len(self.source), object)
        scores[self.rows] = np.where(self.matches.answered, self.scored.scores.astype(object), "")
        return {"score": scores.tolist()}

    def viewed(self) -> tuple[dict[str, Any], Sequence[str]]:
        columns = super().viewed()[0]
        return {name: columns[name] for name in ("label", "predicted", "outcome")} | {"cosine": self.matches.score}, ()

    def viewed_titles(self) -> dict[str, str]:
        return {name: f"{name} at {self.threshold:g}" for name in ("predicted", "outcome")}

    def thresholds(self) -> dict[str, np.ndarray]:
        sweep = self.sweep
        between = np.array([sweep.between(at) for at in range(len(sweep.hits))])
        return {
            "threshold": between,
            "false_accepts": ratio(sweep.false_alarms, sweep.false_alarms[-1]),
            "false_rejects": 1 - ratio(sweep.hits, sweep.hits[-1]),
        }

    def group_sections(self, column: str, parts: Mapping[str, Self]) -> list[Section]:
        rows = []
        for choice in self.choices[:1] + [one for one in self.choices if one["for"].startswith("false")]:
            for name, part in list(parts.items())[:_MOST_GROUPS]:
                own = {one["for"]: one["threshold"] for one in part.choices[1:]}.get(choice["for"])
                errors = _error_cells(part._at("", choice["threshold"]), {metadata_key(column): name})
                aim = f"{choice['threshold']:g}, {choice['for']}"
                rows.append([aim, name or "(empty)", *errors, "–" if own is None else f"{own:g}"])
        text = "One threshold gives each group its own rates. The last column would meet the aim in that group alone."
        text += f" The first {_MOST_GROUPS} groups are shown." * (len(parts) > _MOST_GROUPS)
        table = Table(["Threshold", column, "False accepts", "False rejects", "Its own threshold"], rows)
        return [Section(f"Thresholds by {column}", text, table=table)]

    def sample(self, runner: Runner, size: int) -> np.ndarray:
        kinds = (self.rows[(self.matches.truth == kind) & self.matches.answered] for kind in (0, 1))
        return np.sort(
            np.concatenate([runner.sample(self.source, -(-size // 2), "conditions", rows) for rows in kinds])
        )

    @cached_property
    def _distinct(self) -> np.ndarray:
        """The places of the trials that are no copy of another, and do not set a file against its own copy."""
        clips, places = np.unique(self.trials.pairs[self.rows], return_inverse=True)
        contents = np.unique([self.trials.clips.digest(row) for row in clips.tolist()], return_inverse=True)[1]
        first, second = np.sort(contents[places.reshape(-1, 2)], 1).T
        distinct = np.unique(first * len(clips) + second, return_index=True)[1]
        return np.asarray(distinct[first[distinct] != second[distinct]])

    def evidence(self, measure: str) -> int:
        different, same = np.bincount(self.matches.truth[self._distinct], minlength=2).tolist()
        kinds = {"accuracy": different + same, "false_accepts": different, "false_rejects": same}
        return kinds.get(measure, min(different, same))

    def measure(self, name: str) -> float:
        if name in ("eer", "min_dcf", "auroc"):
            return float(getattr(self.sweep, name))
        hits = self.correct if name == "accuracy" else ~self.correct[self.matches.truth == (name == "false_rejects")]
        return float(ratio(hits.sum(), len(hits)))

    def interval(self, measure: str) -> Rate:
        if measure.startswith("false_"):
            return self.matches.rate(~self.correct, self.matches.truth == (measure == "false_rejects"))
        return self.accuracy() if measure == "accuracy" else getattr(self.scored, measure)

    def _at(self, aim: str, threshold: float) -> dict[str, Any]:
        same = self.scored.same
        wrong = (self.scored.scores > threshold) != same
        rates = {"false_accepts": self.matches.rate(wrong, ~same), "false_rejects": self.matches.rate(wrong, same)}
        return {"for": aim, "threshold": threshold} | {
            k: dict(zip(("rate", "low", "high"), v)) for k, v in rates.items()
        }

    @cached_property
    def choices(self) -> list[dict[str, Any]]:
        sweep = self.sweep
        places = {}
        if sweep.has_both_kinds:
            places = {"equal errors": sweep.equal_error_at, "the least cost": int(sweep.costs.argmin())}
            for rate in sorted({*_USUAL_RATES, *self.wanted_rates}, reverse=True):
                if rate * sweep.false_alarms[-1] >= _FEWEST_FALSE_ACCEPTS:
                    within = np.flatnonzero(sweep.false_alarm_rate <= rate)[-1:]
                    places |= {f"false accepts within {100 * rate:g}%": int(at) for at in within}
        return [self._at("in use", self.threshold), *(self._at(aim, sweep.between(at)) for aim, at in places.items())]

    def summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = {name: self.measure(name) for name in self.MEASURES[1:]}
        summary["threshold"] = self.choices[1]["threshold"] if self.sweep.has_both_kinds else None
        for name, (_, low, high) in {"eer": self.scored.eer, "min_dcf": self.scored.min_dcf}.items():
            summary |= {f"{name}_low": low, f"{name}_high": high}
        summary |= {"speakers": self.speakers, "thresholds": self.choices}
        return summary | {"impostors": self.impostors and asdict(self.impostors)}

    def headline(self) -> str:
        size = f"{count(len(self), 'trial')} of {count(self.speakers, 'speaker')}"
        if not self.sweep.has_both_kinds:
            return f"At a threshold of {self.threshold:g}, it is right on {percent(self.accuracy()[0])} of {size}."
        eer = _fine(*self.scored.eer)
        return f"The equal error rate is {eer}, at a threshold of {self.choices[1]['threshold']:g}, on {size}."

    def notes(self) -> list[str]:
        asked = ["in use", *(f"false accepts within {100 * rate:g}%" for rate in self.wanted_rates)]
        notes = [
            f"At {choice['threshold']:g} ({choice['for']}), false accepts are "
            f"{_fine(**choice['false_accepts'])}, and false rejects {_fine(**choice['false_rejects'])}."
            for choice in self.choices
            if choice["for"] in asked
        ]
        if (found := self.impostors) and not np.isnan(found.closest):
            notes.append(f"It accepts {found.closest:.1%} of the closest impostors, and {found.at_random:.1%} of all.")
        return notes

    def figures(self) -> list[tuple[str, str]]:
        if not self.sweep.has_both_kinds:
            return []
        cost = "minDCF ({:.2f} to {:.2f})".format(*self.scored.min_dcf[1:])
        return [(f"{self.sweep.eer:.2%}", "equal error rate"), (f"{self.sweep.min_dcf:.3f}", cost)]

    def _charts(self) -> list[Curves]:
        sweep = self.sweep
        answered = self.matches.answered
        scores = self.scored.scores[answered]
        same = self.scored.same[answered]
        # Evenly along the probit axes, whose ends hold few points.
        corners = np.flatnonzero(
            np.diff(np.sqrt(sweep.false_alarm_rate) * 200 // 1 + sweep.recall * 200 // 1, prepend=-1)
        )
        used = Line([self.measure("false_accepts")], [self.measure("false_rejects")], "in use")
        det = [
            Line(sweep.false_alarm_rate[corners], 1 - sweep.recall[corners]),
            Line([0, 1], [0, 1], "equal errors", is_guide=True),
            used,
        ]
        edges = np.linspace(scores.min(), scores.max() + 1e-6, 50)
        shares = {
            n: np.histogram(scores[kind], edges)[0] / max(1, kind.sum())
            for n, kind in (("different", ~same), ("same", same))
        }
        spread = [Line((edges[1:] + edges[:-1]) / 2, values, name) for name, values in shares.items()]
        line = Line([self.threshold] * 2, [0, max(map(max, shares.values()))], "threshold", is_guide=True)
        return [
            Curves("DET curve", "false accepts", "false rejects", det, "probit", "probit"),
            Curves("Scores, and the threshold in use", "cosine", "share of trials", [*spread, line], "linear"),
        ]

    def _worst_tiles(self) -> Iterator[Tile]:
        for kind, caption in enumerate(("different, but accepted", "same, but rejected")):
            places = np.flatnonzero(~self.correct & self.matches.answered & (self.matches.truth == kind))
            places = places[np.argsort(-self.matches.confidence[places], kind="stable")[:_TILES]]
            for place, view in zip(places, previews(self.source, self.rows[places])):
                yield Tile.of(self.source.ids[self.rows[place]], view, f"{caption}: {self.scored.scores[place]:.2f}")

    def sections(self) -> list[Section]:
        rows = [[choice["for"], f"{choice['threshold']:g}", *_error_cells(choice, {})] for choice in self.choices]
        text = (
            "A trial is accepted where its cosine is above the threshold. Set `threshold` in the card, and every "
            "command obeys it. Intervals are at 95%, and allow for shared speakers. The least cost is minDCF's, where "
            f"{100 * self.prior:g}% of trials are of the same speaker."
        )
        table = Table(["For", "Threshold", "False accepts", "False rejects"], rows)
        sections = [
            Section("Which threshold?", text, table=table, charts=self._charts() if self.sweep.has_both_kinds else ())
        ]
        if self.impostors:
            sections.append(impostor_section(self.impostors, self.trials))
        if not self.correct.all():
            text = "Both halves of each trial, with their cosine. A wrong label looks like this too."
            sections.append(
                Section("The worst errors", text, tiles=self._worst_tiles, shows=Opens("See all", {"outcome": "wrong"}))
            )
        return sections
