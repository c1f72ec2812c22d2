"""A model's scores as a file give what the model gives."""

import re
import shutil
from contextlib import nullcontext
from functools import partial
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
        (lambda: table(["id", "predicted"], with_ids([[0.73]] * 4)), "look like scores"),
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


PARTS = np.array(["ok", "dent", "crack"])
TRUTH = np.arange(60) % 3
SAID = np.where(np.arange(60) % 10, TRUTH, (TRUTH + 1) % 3)
"""Right on 90%."""
LOGITS = 4 * np.eye(3)[SAID] - 2 + np.random.default_rng(0).uniform(-0.5, 0.5, (60, 3))
SURE = softmax(LOGITS, 1)
LATENCY = np.random.default_rng(1).uniform(1, 9, 60)


def saved(**columns):
    pd.DataFrame({"id": range(60)} | columns).to_csv("s.csv", index=False)
    return "predictions:s.csv"


def each(values, title="{}"):
    return {title.format(name): column for name, column in zip(PARTS, values.T)}


def accuracy(model, y=PARTS[TRUTH], **options):
    return sorespot.evaluate(model, (numbered(60), y), **options).accuracy


def refusal(model, y=PARTS[TRUTH], **options):
    with pytest.raises(sorespot.InputError) as refused:
        accuracy(model, y, **options)
    return str(refused.value)


@pytest.mark.parametrize("heading", ["top1", "output", "predicted_name"])
def test_the_answers_are_scored_and_not_the_labels_beside_them(heading):
    assert accuracy(saved(label=PARTS[TRUTH], **{heading: PARTS[SAID]}, confidence=0.9)) == 0.9


@pytest.mark.parametrize("further", [{"guess": PARTS[SAID]}, {"argmax": SAID}, {"correct": SAID == TRUTH}, {}])
def test_no_unknown_column_lets_true_labels_pass_for_answers(further):
    assert '"predicted"' in refusal(saved(label=PARTS[TRUTH], confidence=0.9, **further))


def test_answers_headed_label_need_data_whose_own_labels_show_that_they_are_none():
    with pytest.raises(sorespot.InputError, match="may hold the true ones"):
        answers = dict(enumerate(PARTS[TRUTH]))
        sorespot.evaluate(saved(label=PARTS[TRUTH], score=0.9), numbered(60), labels=answers)


@pytest.mark.parametrize("task", ["classification", "multi-label"])
@pytest.mark.parametrize("classes", [None, list(PARTS)])
@pytest.mark.parametrize(("true", "own"), [("{}", "prob_{}"), ("{}", "{}_score"), ("class_{}", "P({})")])
def test_ticks_of_the_true_labels_beside_the_scores(task, classes, true, own):
    model = saved(**each(np.eye(3, dtype=int)[TRUTH], true), **each(SURE, own))
    assert accuracy(model, task=task, classes=classes) == 0.9


@pytest.mark.parametrize("task", ["classification", "multi-label"])
@pytest.mark.parametrize("classes", [None, list(PARTS)])
def test_ticks_beside_unknown_columns_are_refused(task, classes):
    model = saved(**each(np.eye(3, dtype=int)[TRUTH]), **each(SURE, "net {}"))
    assert "may be the true labels" in refusal(model, task=task, classes=classes)


def test_one_column_of_ticks_beside_a_score_is_refused():
    model = saved(dent=TRUTH % 2, score=SURE[:, 1])
    assert "may be the true labels" in refusal(model, PARTS[TRUTH % 2])


def test_predictions_for_verification_are_refused_whatever_their_columns():
    with pytest.raises(UnsupportedError, match="predictions in place of a model"):
        accuracy(saved(label=TRUTH % 2, score=SURE[:, 1]), task="verification")


def test_scores_that_could_be_logits_or_something_else():
    y, shares = PARTS[TRUTH % 2], SURE[:, 1]
    right = np.mean((shares > 0.5) == TRUTH % 2)
    assert "logits or percent" in refusal(saved(dent=100 * shares), y)
    assert "logits or logarithms" in refusal(saved(dent=np.log(shares)), y)
    assert "logits or percent" in refusal(saved(**each(90 * SURE)), task="multi-label")
    assert accuracy(saved(dent=[f"{share:.1%}" for share in shares]), y) == right
    assert accuracy(saved(dent=LOGITS[:, 1]), y) == right
    assert accuracy(saved(logit_dent=shares), y) == accuracy(saved(dent=shares), y, card={"output": "logits"}) == 1 / 3


@pytest.mark.parametrize(
    ("scores", "stray", "options"),
    [
        (LOGITS, LATENCY, {}),
        (LOGITS, LATENCY - 4, {}),
        (0.9 * SURE, LATENCY, {"task": "multi-label"}),
        (0.9 * SURE, LATENCY / 10, {"task": "multi-label"}),
    ],
)
def test_a_measurement_beside_the_scores_is_no_class(scores, stray, options):
    model = saved(**each(scores), latency_ms=stray)
    assert '"latency_ms" may be a class or something else' in refusal(model, **options)
    assert accuracy(model, classes=list(PARTS), **options) == 0.9
    assert accuracy(saved(**each(scores, "score_{}"), latency_ms=stray), **options) == 0.9


def test_a_measurement_is_no_class_beside_numbered_logits_or_in_a_pool():
    assert accuracy(saved(latency_ms=LATENCY, **{str(at): LOGITS[:, at] for at in range(3)}), TRUTH) == 0.9
    with pytest.raises(sorespot.InputError, match="latency_ms"):
        sorespot.select(saved(**each(LOGITS), latency_ms=LATENCY), numbered(60))


def test_a_class_that_the_data_lacks_is_no_stray_if_it_is_never_the_answer():
    assert accuracy(saved(**each(LOGITS), rust=LOGITS.min(1))) == 0.9


@pytest.mark.parametrize("task", ["classification", "multi-label"])
def test_numbers_for_labels_and_columns_in_another_order(task):
    y = TRUTH if task == "classification" else np.eye(3, dtype=int)[TRUTH]
    swapped = {name: each(SURE)[name] for name in ("ok", "crack", "dent")}
    assert "another order" in refusal(saved(**swapped), y, task=task)
    assert accuracy(saved(**swapped), y, task=task, classes=list(PARTS)) == 0.9
    assert accuracy(saved(**each(SURE)), y, task=task) == 0.9


def test_an_archives_own_names_are_put_in_the_stated_order():
    np.savez("s.npz", id=np.arange(60), scores=SURE[:, ::-1], classes=PARTS[::-1])
    assert "another order" in refusal("predictions:s.npz", TRUTH)
    assert accuracy("predictions:s.npz", TRUTH, classes=list(PARTS)) == 0.9


def test_a_model_that_loses_a_class_is_judged_and_not_refused():
    said = np.where(TRUTH == 2, 1, TRUTH)
    assert accuracy(saved(**each(softmax(4 * np.eye(3)[said], 1))), TRUTH) == 2 / 3


def test_two_swapped_classes_are_the_models_fault_only_where_the_labels_are_names():
    truth = np.repeat([0, 1, 2], [36, 12, 12])
    model = saved(**each(softmax(4 * np.eye(3)[np.array([0, 2, 1])[truth]], 1)))
    assert accuracy(model, PARTS[truth]) == 0.6 and "another order" in refusal(model, truth)


def test_titles_that_only_look_marked():
    assert accuracy(saved(**each(SURE), top_score=SURE.max(1), mean_score=0.33, p_value=0.01)) == 0.9


def test_names_on_one_side_and_numbers_on_the_other():
    assert "not both names" in refusal(saved(predicted=PARTS[SAID], confidence=0.9), TRUTH)
    assert "not both names" in refusal(saved(predicted=SAID, confidence=0.9))
    assert accuracy(saved(predicted=PARTS[SAID], confidence=0.9), TRUTH, classes=list(PARTS)) == 0.9


@pytest.mark.parametrize("ids", [range(1, 61), range(-1, 59), [f"{n}.png" for n in range(1, 61)], range(60, 0, -1)])
def test_ids_that_are_off_by_one(ids):
    assert "off by one" in refusal(saved(id=ids, **each(SURE)))


def test_a_file_that_only_lacks_its_first_row_is_not_off_by_one():
    assert accuracy(pd.DataFrame(each(SURE))[1:]) == 0.9


@pytest.mark.parametrize(
    ("data", "folder", "is_other"),
    [
        ("test", "data/train", True),
        ("test", "D:\\data\\val\\images", True),
        ("holdout", "/mnt/training", True),
        ("site-b", "/mnt/site-a", True),
        ("val", "/home/dev/data/validation", False),
        ("labelled", "/mnt/test", False),
        ("site-b", "/mnt/copy", False),
    ],
)
def test_the_same_names_in_another_part_of_the_data(photos, data, folder, is_other):
    for other in ("site-a", "copy"):
        shutil.copytree(photos, other)
    Image.fromarray(numbered(9)[8]).save(Path("site-a", NAMES[1]))
    Path(photos).rename(data)
    model = table(["path", *CLASSES], with_ids(P, [f"{folder}/{name}" for name in NAMES]))
    with pytest.raises(sorespot.InputError, match="is other data") if is_other else nullcontext():
        assert sorespot.evaluate(model, data).accuracy == 0.5


@pytest.mark.parametrize("form", ["csv", "tsv", "twice", "parquet"])
@pytest.mark.parametrize("order", [slice(None), np.random.default_rng(0).permutation(60)])
def test_a_frames_unnamed_index_is_its_ids(form, order):
    frame = pd.DataFrame(each(SURE)).iloc[order]
    frame.to_csv("s.csv")
    frame.to_csv("s.tsv", sep="\t")
    frame.to_parquet("s.parquet")
    pd.read_csv("s.csv").to_csv("s.twice", index=False)
    assert accuracy(f"predictions:s.{form}") == 0.9


def test_a_column_that_pandas_numbered_is_not_taken_for_class_0():
    pd.Series(SURE[:, 1]).to_csv("s.csv")
    assert "what pandas calls any column" in refusal("predictions:s.csv", TRUTH % 2)


@pytest.mark.parametrize("form", ["three classes", "two classes", "ticks", "several labels"])
def test_hard_answers_are_judged_and_no_confidence_is_made_up(form):
    classes = 2 if form == "two classes" else 3
    truth = np.arange(60) % classes
    said = np.where(np.arange(60) % 10, truth, (truth + 1) % classes)
    is_named = "classes" in form
    model = saved(predicted=PARTS[said]) if is_named else saved(**each(np.eye(3, dtype=int)[said]))
    data = numbered(60), np.array(["_other", *PARTS[truth][1:]])
    task = {"task": "multi-label"} if form == "several labels" else {"cost": "dent=5"}
    result = sorespot.evaluate(model, data, require=["accuracy>=0.8", "ece<=0.9", "auroc>=0.1"], out="run", **task)
    summary = result.summary
    assert result.accuracy == 0.9 and [rule["passed"] for rule in summary["rules"]] == [True, False, False]
    scored = ("ece", "log_loss", "auroc", "average_precision", "best_threshold", "acceptance", "rejection", "top_k")
    assert not any(map(summary.get, scored)) and "confidence" in summary["not_checked"]
    predictions = pd.read_csv("run/predictions.csv")
    assert predictions.confidence.isna().all() and list(result.table("predictions")) == list(predictions)
    assert not re.search(r"\bnan\b|% sure", Path("run/report.html").read_text())


def test_hard_answers_in_the_other_commands():
    data = numbered(60), PARTS[TRUTH]
    sure = pd.DataFrame(each(softmax(np.eye(3)[TRUTH], 1)))
    model = saved(predicted=["", *PARTS[SAID][1:]])
    sorespot.diff(sure, model, data, out="run")
    changes = pd.read_csv("run/changes.csv")
    assert changes.id.tolist() == [*range(0, 60, 10)] and changes.new_confidence.isna().all()
    assert changes.old_confidence.notna().all() and "nan%" not in Path("run/report.html").read_text()
    assert sorespot.replay(model, data).failed == ("10", "20", "30", "40", "50")
    for refused in (sorespot.select, sorespot.compare, partial(sorespot.drift, reference=data)):
        with pytest.raises(UnsupportedError, match="has answers alone"):
            refused(model, data)
    assert "a threshold needs" in refusal(model, card={"threshold": 0.9})
    assert "a column for each" in refusal(model, task="multi-label")
