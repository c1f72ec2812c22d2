"""Between two classes: the ROC and precision-recall curves, and what other thresholds would do."""

import numpy as np

from sorespot.core.runs.report import Section, Table
from sorespot.core.runs.report.charts import Curves, Line
from sorespot.core.stats.thresholds import Sweep, probability_between
from sorespot.features.evaluate.row_scorecard import RowScorecard
from sorespot.features.evaluate.scorecard import percent, ratio


def sweep_of(scorecard: RowScorecard) -> Sweep:
    """The second class is the positive one. Scores are log odds, which stay apart where probabilities round to 1."""
    scores = scorecard.matches.worst_scores()
    y = scorecard.matches.truth
    return Sweep.of(scores[y >= 0], y[y >= 0] == 1)


def threshold_sections(scorecard: RowScorecard) -> list[Section]:
    sweep = sweep_of(scorecard)
    name = scorecard.subject.classes.names[1]
    if not sweep.has_both_kinds:
        return [Section("Threshold", "The curves need inputs of both classes.", "note")]
    known = scorecard.matches[scorecard.matches.truth >= 0]
    positive = known.truth == 1
    called = positive == known.right
    now = called[positive].mean(), ratio(positive[called].sum(), called.sum()), called[~positive].mean()
    choices = {"best F1": int(sweep.f1.argmax())}
    choices |= {f"recall of {least:.0%}": int((sweep.recall >= least).argmax()) for least in (0.9, 0.95, 0.99)}
    for most in (0.05, 0.01):
        choices |= {f"false alarms within {most:.0%}": at for at in np.flatnonzero(sweep.false_alarm_rate <= most)[-1:]}
    rates = sweep.recall, sweep.precision, sweep.false_alarm_rate
    rows = [["in use", f"{scorecard.subject.card.threshold or 0.5:g}", *map(percent, now)]]
    rows += [
        [aim, str(probability_between(sweep, at)), *(percent(rate[at]) for rate in rates)]
        for aim, at in choices.items()
    ]
    roc = [Line(np.append(0, rates[2]), np.append(0, rates[0])), Line([0, 1], [0, 1], "chance", is_guide=True)]
    chance = Line([0, 1], [positive.mean()] * 2, "chance", is_guide=True)
    charts = [
        Curves(f"ROC (area {sweep.auroc:.3f})", "false alarms", "recall", [*roc, Line([now[2]], [now[0]], "in use")]),
        Curves(
            f"Precision and recall (average {sweep.average_precision:.3f})",
            "recall",
            "precision",
            [Line(*rates[:2]), chance, Line([now[0]], [now[1]], "in use")],
        ),
    ]
    text = (
        f"An input is called {name} where that class's probability is above the threshold. Set `threshold` in the "
        "card, and every command obeys it. These were chosen on this data, so expect a little less of them elsewhere."
    )
    table = Table(["For", "Threshold", "Recall", "Precision", "False alarms"], rows)
    return [Section("Threshold", text, table=table, charts=charts)]
