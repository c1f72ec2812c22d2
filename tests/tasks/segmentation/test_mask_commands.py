"""What the shared commands find in a segmenter."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scenes import CLASSES, OPTIONS, ByColour, Scene, save_each

import sorespot

SCENE = Scene.drawn(40)


def recorded(masks, name, classes=CLASSES):
    save_each(masks, name)
    Path(f"{name}.toml").write_text(f'model = "predictions:{name}"\nclasses = {classes}')
    return f"{name}.toml"


def test_planted_faults_of_masks_come_first():
    masks = SCENE.masks.copy()
    masks[3][masks[3] == 1] = 0
    masks[17][masks[17] == 2] = 1
    result = sorespot.evaluate(ByColour(lead=0.1), SCENE.saved("data", masks), out="run", **OPTIONS)
    assert sorted(result.table("suspects").id) == ["03.png", "17.png"]
    assert result.summary["error_kinds"]["boundary"] == 0 and Path("run/viewer/pictures-0.js").stat().st_size > 1000


def test_a_thin_class_that_is_lost_fails_though_the_mean_hides_it():
    """Neither model ever finds half of it, and it is one of twenty classes."""
    generator = np.random.default_rng(0)
    truth = generator.integers(1, 20, (40, 5, 7), np.uint8).repeat(8, 1).repeat(8, 2)
    truth[:, :, 20:24] = 0
    old = np.where((truth == 0) & (np.arange(56) != 20), 1, truth).astype(np.uint8)
    names = [f"class{at}" for at in range(20)]
    models = recorded(old, "old", names), recorded(old.clip(1), "new", names)
    result = sorespot.diff(*models, SCENE.saved("data", truth), tolerance=5)
    assert result.summary["rates"]["miou"]["verdict"] == "equivalent"
    assert result.verdict == "worse" and result.summary["rates"]["iou[class0]"]["change"] == pytest.approx(-0.25)


def test_diff_matches_classes_by_name_and_sees_a_gain():
    data = SCENE.saved("data")
    swapped = recorded(np.array([0, 2, 1], np.uint8)[SCENE.masks], "new", ["ground", "green", "red"])
    result = sorespot.diff(recorded(np.roll(SCENE.masks, 5, 2), "old"), swapped, data, out="run")
    assert result.verdict == "better" and result.summary["new"]["miou"] == 1 and result.fixed and not result.regressed


def test_replay_sees_a_false_region_in_a_picture_without_that_class():
    truth = np.where(SCENE.masks == 2, 0, SCENE.masks).astype(np.uint8)
    truth[1:] = SCENE.masks[1:]
    result = sorespot.replay(recorded(SCENE.masks, "said"), SCENE.saved("data", truth), max_failures=0)
    assert result.failed == ("00.png #no other class",) and not result.passed


def test_select_finds_the_faint_blocks_and_its_masks_come_back_as_labels():
    pictures = SCENE.pictures.copy()
    faint = [5, 11, 30]
    pictures[faint, ..., 0] -= np.uint8(25) * (SCENE.masks[faint] == 1)
    pool = save_each(pictures, "pool/images").parent
    Path("pool/masks").mkdir()
    Path("pool/masks/05.png").write_text("a pool's masks are never opened")
    picks = sorespot.select(ByColour(), pool, budget=4, out="round", **OPTIONS)
    assert sorted(picks.ids[:3]) == [f"{at:02}.png" for at in faint] and picks.suspected[0] == "red"

    shutil.rmtree("pool/masks")
    shutil.unpack_archive("round/cvat/prelabels.zip", "export")
    as_labels = sorespot.evaluate(ByColour(), pool, labels="export", **OPTIONS).summary
    assert (as_labels["miou"], as_labels["inputs"]) == (1, 4)
    assert not set(sorespot.select(ByColour(), pool, budget=9, labels="export", **OPTIONS).ids) & set(picks.ids)


def test_a_suite_fails_the_model_and_passes_a_robust_one():
    suite = sorespot.generate(ByColour(), SCENE.saved("data"), natural=True, limit=6, out="suite", **OPTIONS)
    assert len(suite.ids) >= 4 and all(
        np.array_equal(Image.open(f"suite/{one}"), x) for one, x in zip(suite.ids, suite.x)
    )
    before = sorespot.replay(ByColour(), "suite", out="baseline", **OPTIONS)
    assert len(before.failed) == before.summary["tests"] == suite.summary["failures"]
    assert sorespot.replay(ByColour(lead=0.1), "suite", baseline=before, **OPTIONS).fixed == before.failed


def test_a_moved_picture_keeps_its_mask_in_place():
    card = {"natural": dict.fromkeys(["brightness", "contrast", "cast", "shadow", "motion", "jpeg"], False)}
    card["natural"] |= {"shift": [0, 0.2], "scale": [0.7, 1.3]}
    found = sorespot.generate(ByColour(lead=0.2), SCENE.saved("data"), natural=True, limit=8, card=card, **OPTIONS)
    assert found.summary["searched_seeds"] == 8 and not found.ids


def test_conditions_drift_and_groups():
    data = SCENE.saved("data")
    lines = [f"images/{at:02}.png,masks/{at:02}.png,{'ab'[at % 2]}\n" for at in range(40)]
    Path("data/list.csv").write_text("".join(["path,mask,site\n", *lines]))
    result = sorespot.evaluate(ByColour(), "data/list.csv", by="site", conditions=True, effort=0.1, **OPTIONS)
    conditions = result.table("conditions")
    assert list(result.table("groups").miou) == [1, 1] and conditions.miou.iloc[0] == 1 and conditions.miou.min() < 0.5
    dark = save_each(Scene.drawn(40, seed=1).pictures // 3, "dark")
    assert sorespot.drift(ByColour(), dark, reference=data, **OPTIONS).drifted
