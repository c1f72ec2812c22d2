"""A model's scores as a file give what the model gives."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import tensor
from PIL import Image
from scipy.special import softmax
from scripted import numbered

import sorespot
from sorespot.core.errors import UnsupportedError

CLASSES = ["Cat", "dog", "sea lion"]
P = np.array([[0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0.25, 0.25, 0.5], [0.9, 0.1, 0.0]])
NAMES = ["Cat/a.png", "dog/a.png", "dog/b.png", "sea lion/c.png"]
MEASURES = ("accuracy", "low", "high", "f1", "ece", "log_loss", "balanced_accuracy", "clusters", "errors")


@pytest.fixture
def photos():
    for name, picture in zip(NAMES, numbered(4)):
        Path("val", name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(Path("val", name))
    return "val"


def scores_of(digits, x):
    with torch.no_grad():
        return digits.net(tensor(x)).numpy()


def table(header, rows, separator=","):
    Path("scores.csv").write_text("\n".join(separator.join(map(str, row)) for row in [header, *rows]), "utf-8")
    return "predictions:scores.csv"


def with_ids(scores, ids=NAMES):
    return [[name, *row] for name, row in zip(ids, scores)]


@pytest.mark.parametrize("form", ["npz", "csv", "parquet", "frame"])
def test_measures_are_the_models_own(digits, form):
    logits, order = scores_of(digits, digits.pool[0]), np.random.default_rng(0).permutation(400)
    frame = (
        pd.DataFrame(softmax(logits.astype(float), 1)).add_prefix("prob_").rename_axis("ID").reset_index().iloc[order]
    )
    np.savez("s.npz", id=order, scores=logits[order])
    frame.to_csv("s.csv")
    frame.to_parquet("s.parquet")
    own = sorespot.evaluate(digits.subject, digits.pool).summary
    found = sorespot.evaluate(frame if form == "frame" else f"predictions:s.{form}", digits.pool).summary
    assert [found[name] for name in MEASURES] == pytest.approx([own[name] for name in MEASURES], abs=1e-5)
    assert (found["recall"], found["top_k"]) == (own["recall"], own["top_k"])


def test_every_command_that_only_reads_outputs(digits):
    logits = scores_of(digits, digits.pool[0])
    np.savez("s.npz", id=np.arange(400), scores=logits)
    np.savez("worse.npz", id=np.arange(400), scores=logits - 100 * np.eye(10)[3])
    model, reference = "predictions:s.npz", digits.reference
    assert sorespot.diff(digits.subject, model, digits.pool).verdict == "equivalent"
    assert sorespot.diff(model, "predictions:worse.npz", digits.pool).summary["lost_classes"] == ["3"]
    assert sorespot.replay(model, digits.pool).failed == sorespot.replay(digits.subject, digits.pool).failed
    picks = [sorespot.select(one, digits.pool[0], method="margin").ids for one in (model, digits.subject)]
    assert picks[0] == picks[1]
    for encoder in (None, digits.card):
        compared = sorespot.compare(model, digits.pool, reference=reference, budgets=40, encoder=encoder)
        rates = {row.method: row.fdr for row in compared.rows}
        assert "nss" not in rates and rates["auto"] > 2 * compared.pool_error
    guess = sorespot.estimate(model, digits.pool[0], reference=reference, encoder=digits.card).guess
    assert guess == pytest.approx(1 - compared.pool_error, abs=0.15)
    for refused in (
        lambda: sorespot.generate(model, digits.pool),
        lambda: sorespot.evaluate(model, digits.pool, conditions=True),
        lambda: sorespot.select(model, digits.pool, method="nss", encoder=None),
    ):
        with pytest.raises(UnsupportedError, match="only its predictions are known"):
            refused()


@pytest.mark.parametrize(
    "written",
    [
        lambda: table(["path", *CLASSES], with_ids(P)),
        lambda: table(["File", "P(Cat)", "P(dog)", "P(sea lion)", "ms"], with_ids(np.c_[P, [3.5] * 4])),
        lambda: table(["id", "ms", *CLASSES, "label"], [[n, 0.4, *p, "dog"] for n, p in zip(NAMES, P)]),
        lambda: table(["id", *CLASSES], with_ids(np.char.replace(P.astype(str), ".", ",")), ";"),
        lambda: table(["id", *CLASSES], with_ids([[f"{100 * v:g}%" if v else "" for v in p] for p in P])),
        lambda: table(["id", *CLASSES[::-1]], with_ids((100 * P[:, ::-1]).round().astype(int))),
        lambda: table(["id", *(f"logit_{name}" for name in CLASSES)], with_ids(np.log(P + 1e-30) + 2)),
        lambda: table(["path", *CLASSES], with_ids(P, [f"val/{name}" for name in NAMES])),
        lambda: table(
            ["path", *CLASSES],
            with_ids([*P, *P[::-1]], [f"D:/{part}/{n}".replace("/", "\\") for part in ("val", "train") for n in NAMES]),
        ),
        lambda: table(["id", "Predicted", "Confidence"], with_ids(zip(np.array(CLASSES)[P.argmax(1)], P.max(1)))),
        lambda: table(["id", "label", "score"], with_ids(zip(np.array(CLASSES)[P.argmax(1)], 100 * P.max(1)))),
    ],
)
def test_files_as_people_save_them(photos, written):
    summary = sorespot.evaluate(written(), photos).summary
    assert summary["recall"] == {"Cat": 1, "dog": 0.5, "sea lion": 0}
    assert summary["ece"] == pytest.approx((0.3 + 0.4 + 0.5 + 0.9) / 4, abs=1e-5)


def test_a_row_without_a_prediction_is_an_error_and_is_named(photos):
    result = sorespot.evaluate(table(["id", *CLASSES], [*with_ids(P)[1:], ["gone.png", *P[0]]]), photos)
    assert result.accuracy == 0.25 and [entry["id"] for entry in result.summary["skipped"]] == ["Cat/a.png"]
    assert "gone.png" in " ".join(result.summary["warnings"])


def test_answers_alone_give_no_top_k(photos):
    model = table(["id", "predicted", "confidence"], with_ids([("Cat", 0.5)] * 4))
    result = sorespot.evaluate(model, photos, require="top2>=0.1")
    assert (
        not result.passed
        and result.summary["log_loss"] is None
        and "top-k and log loss" in result.summary["not_checked"]
    )


def test_one_column_for_two_classes_and_the_threshold_that_its_answers_show():
    data = {"x": numbered(4), "y": ["ok", "ok", "bad", "bad"]}
    rows = list(zip(range(4), [0.1, 0.2, 0.4, 0.9], data["y"]))
    assert sorespot.evaluate(table(["id", "prob_bad"], [row[:2] for row in rows]), data).accuracy == 0.75
    assert sorespot.evaluate(table(["id", "prob_bad", "predicted"], rows), data).accuracy == 1


def test_several_labels_for_each_input():
    y = np.array([[1, 1, 0], [0, 1, 0], [0, 0, 0], [1, 0, 1]])
    model = table(["id", *CLASSES], with_ids(0.1 + 0.8 * y[[0, 1, 2, 2]], range(4)))
    assert sorespot.evaluate(model, (numbered(4), y), task="multi-label").accuracy == 0.75


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (lambda: table(["name", *CLASSES], with_ids(P)), 'no column is headed "id"'),
        (lambda: table(["id", *CLASSES], with_ids(P, "wxyz")), "none of its ids"),
        (lambda: table(["id", *CLASSES], with_ids(P, ["a.png", *"xyz"])), "could be"),
        (lambda: table(["id", *CLASSES], with_ids([*P, P[1]], [*NAMES, NAMES[0]])), "two predictions that differ"),
        (lambda: table(["id", *CLASSES], with_ids(P / 2)), "do not add up to 1"),
        (lambda: table(["id", *CLASSES], [*with_ids(P)[:3], [NAMES[3], "high", 0, 0]]), 'row 5: the score "high"'),
        (lambda: table(["id", "predicted"], with_ids([["dog"]] * 4)), 'needs a "confidence" column'),
        (lambda: table(["id", "predicted", "confidence"], with_ids([["dog", 0.1]] * 4)), "cannot have a confidence"),
        (lambda: table(["id", *CLASSES, "predicted"], with_ids([[*p, "dog"] for p in P])), "has a higher score"),
        (lambda: table(["id", *CLASSES], []), "holds no scores"),
        (lambda: "predictions:absent.csv", "no such file"),
    ],
)
def test_a_refusal_names_its_cause(photos, written, cause):
    with pytest.raises(sorespot.InputError, match=cause):
        sorespot.evaluate(written(), photos)


def test_a_row_of_totals_does_not_turn_probabilities_into_logits():
    Path("s.csv").write_text("id,cat,dog\n0,0.9,0.1\n1,0.25,0.75\n2,0.6,0.4\n3,0.3,0.7\nTotal,2.05,1.95\n")
    with pytest.raises(sorespot.InputError, match='"Total" do not add up'):
        sorespot.evaluate("predictions:s.csv", (np.zeros((4, 8, 8)), np.array(["cat", "dog", "dog", "dog"])))
