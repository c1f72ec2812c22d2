import numpy as np
import pytest
import torch
import transformers
from helpers import predictions
from networks import Around
from sklearn.linear_model import Ridge
from torch import nn

import sorespot
from sorespot.core.data.classes import Classes
from sorespot.core.data.label_arrays import OTHER
from sorespot.features.select import shards
from sorespot.features.select.embedding_signals import SceneSignals, ShotSignals
from sorespot.features.select.one_pass import Pass
from sorespot.features.select.ranker import Stack
from sorespot.tasks.classification.head import ClassHead

CLASSES, POOL = 12, 600
HEAD = ClassHead(Classes(map(str, range(CLASSES))))


def world(model_sees, probe_sees, lean=0.0, labelled=240):
    """Classes are clouds of points. The model and the embedding each see them through noise of their own."""
    y = torch.randint(CLASSES, (POOL + labelled,))
    logits = model_sees * (model_sees * torch.eye(CLASSES)[y] + torch.randn(len(y), CLASSES))
    logits[:, :2] += lean
    points = probe_sees * torch.randn(CLASSES, 40)[y] / 40**0.5 + torch.randn(len(y), 40)
    signals = ShotSignals.of(HEAD, logits, [points], y[POOL:])
    evidence = Pass(np.arange(POOL), np.arange(labelled), logits, [points], y[POOL:].numpy()).evidence(HEAD, "cpu")
    return Stack(evidence).ranking(), y[:POOL].numpy(), logits[:POOL], signals


def errors_in_top(score, wrong, count=60):
    return wrong[np.argsort(-np.asarray(score))[:count]].mean()


def test_the_probe_is_ridge_regression():
    signals, y = world(2, 4)[3], torch.cat([torch.full((POOL,), -1), torch.arange(240) % CLASSES])
    peer = Ridge(0.3, fit_intercept=False).fit(signals.points[POOL:], np.eye(CLASSES)[y[POOL:]])
    assert np.allclose(signals.given(y)[1], peer.predict(signals.points), atol=1e-4)


def test_labels_shift_the_weight_to_whichever_signal_is_right():
    biased, y, _, _ = world(1.5, 6, lean=4)
    wrong = biased.predicted != y
    assert wrong.mean() > 0.5 and ((biased.score > 0.5) == wrong).mean() > 0.95
    assert (biased.suspected == y)[wrong].mean() > 0.9

    blind, y, logits, _ = world(3, 0)
    wrong = blind.predicted != y
    assert errors_in_top(blind.score, wrong) >= errors_in_top(-logits.softmax(1).amax(1), wrong) - 0.05
    assert blind.weights["correction"] < biased.weights["correction"]


@pytest.mark.parametrize(("model_sees", "probe_sees"), [(2, 3), (3, 2), (1.5, 4)])
def test_risks_add_up_to_the_errors(model_sees, probe_sees):
    ranking, y, _, _ = world(model_sees, probe_sees)
    assert ranking.score.sum() == pytest.approx((ranking.predicted != y).sum(), rel=0.25)


def test_answers_teach_it_without_a_reference():
    first, y, _, _ = world(1.5, 6, lean=3, labelled=0)
    later, wrong = first.given({row: int(y[row]) for row in range(150)} | {150: OTHER}), (first.predicted != y)[151:]
    before, after = (np.mean((ranking.score[151:] - wrong) ** 2) for ranking in (first, later))
    assert after < before / 2


def test_a_useless_embedding_is_given_little_weight():
    y = torch.arange(300) % CLASSES
    good, other = (torch.eye(CLASSES)[y] + 0.2 * torch.randn(300, CLASSES) for _ in range(2))
    assert ShotSignals.of(HEAD, good, [good, other], y[100:]).shares == [0.5, 0.5]
    assert ShotSignals.of(HEAD, good, [good, torch.randn(300, 30)], y[100:]).shares[1] < 0.02


@pytest.fixture
def dear(monkeypatch):
    monkeypatch.setattr("sorespot.core.model.budget.LARGE_PASS_VALUES", 0)


@pytest.mark.parametrize(("size", "labelled"), [(1, 0), (2, 3), (12, 1), (60, 40)])
def test_a_dear_model_runs_each_input_once_however_few_there_are(digits, dear, size, labelled, monkeypatch):
    monkeypatch.setattr("sorespot.media.image.Images.views", {})
    seen, reference = [], tuple(values[:labelled] for values in digits.reference) if labelled else None
    net = Around(digits.net, before=lambda x: seen.extend(x[x.flatten(1).amin(1) == 0]) or x)  # probes have no black
    result = sorespot.select(net, digits.pool[0][200 + size : 200 + 2 * size], budget=size, reference=reference)
    assert len(result.ids) == size and size <= len(seen) <= size + labelled
    assert all(0 <= score <= 1 for score in result.scores)


def test_the_class_centres_leave_each_row_out():
    signals, y = world(2, 4)[3], torch.cat([torch.full((POOL,), -1), torch.arange(240) % CLASSES])
    members = torch.cat([(2 * signals.log_p[:POOL]).softmax(1), torch.eye(CLASSES)[y[POOL:]]])
    centres = members[1:].T @ signals.points[1:]
    expected = centres @ signals.points[0] / (centres.square().sum(1) + 1).sqrt()
    assert torch.allclose(SceneSignals(**vars(signals)).given(y)[1][0], expected, atol=1e-4)


def test_new_scenes_get_a_second_look_in_a_harmless_view(digits, dear, monkeypatch):
    """A mirror harms digits, and a shift does not."""
    monkeypatch.setattr("sorespot.features.select.embedding_signals._SCENE_COSINES", (0.99, 1))
    monkeypatch.setattr("sorespot.media.image.views._SHIFT", 0.04)
    seen = []
    net = Around(digits.net, before=lambda x: seen.extend(x[x.flatten(1).amin(1) == 0]) or x)
    weights = sorespot.select(net, digits.fresh[0], budget=40).summary["weights"]
    assert "shifted" in weights and "mirrored" not in weights and 800 < len(seen) < 1.35 * 800


def test_repeated_shots_need_no_second_look(digits, dear):
    shots = digits.fresh[0][:100].repeat(4, 0) * np.random.default_rng(0).uniform(0.8, 1, (400, 1, 1))
    assert list(sorespot.select(digits.net, shots.astype(np.uint8)).summary["weights"]) == list(ShotSignals.NAMES)


@pytest.mark.filterwarnings("ignore")
def test_an_encoder_gives_torchscript_an_embedding(digits, dear):
    """The model is blind to the upper half of each digit, and the encoder is not."""
    (x, y), blind = digits.fresh, Around(digits.net, before=lambda x: x * (torch.arange(28) > 11)[:, None])
    torch.jit.trace(blind, torch.zeros(1, 1, 28, 28)).save("blind.pt")
    wrong = predictions(blind, x) != y

    def found(**options):
        picks = sorespot.select("blind.pt", x, reference=digits.reference, budget=int(wrong.sum()), **options)
        assert ("embedding" in picks.summary["not_checked"]) == (not options)
        return wrong[list(map(int, picks.ids))].mean()

    assert found(encoder=digits.card) > max(0.9, found() + 0.02)


def test_hugging_face_encoders_for_images_and_for_clips(digits, voices, dear, tmp_path):
    small = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    transformers.Dinov2Model(transformers.Dinov2Config(image_size=16, patch_size=8, **small)).save_pretrained("eyes")
    (tmp_path / "eyes/preprocessor_config.json").write_text('{"image_processor_type": "ViTImageProcessor", "size": 16}')
    waves = {"conv_dim": (8, 8), "conv_stride": (5, 8), "conv_kernel": (10, 8), "num_conv_pos_embedding_groups": 2}
    transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(**waves, **small)).save_pretrained("ears")
    transformers.Wav2Vec2FeatureExtractor(sampling_rate=8000).save_pretrained("ears")
    for card, pool, encoder in ((digits.card, digits.pool[0][:30], "eyes"), (voices.card, voices.x[:30], "ears")):
        plain, helped = (sorespot.select(card, pool, budget=5, encoder=e) for e in (None, encoder))
        assert len(helped.ids) == 5 and helped.scores != plain.scores
    with pytest.raises(sorespot.InputError, match="does not take image inputs"):
        sorespot.select(digits.card, digits.pool, encoder="ears")


def test_a_cheap_model_keeps_its_mutants_beside_an_encoder(digits):
    x, pixels = digits.pool[0][:50], nn.Flatten()
    plain, helped = (sorespot.select(digits.card, x, budget=50, encoder=encoder) for encoder in (None, pixels))
    risks = np.array(
        [[dict(zip(result.ids, result.scores))[sample] for sample in plain.ids] for result in (plain, helped)]
    )
    assert 0.7 < np.corrcoef(risks)[0, 1] < 0.9999


def test_a_verification_card_serves_as_an_encoder_without_a_threshold(digits, tmp_path):
    (tmp_path / "pixels.py").write_text("from torch import nn\n\n\ndef net():\n    return nn.Flatten()\n")
    for task in ("verification", "classification"):
        (tmp_path / f"{task}.toml").write_text(f'model = "pixels.py:net"\ntask = "{task}"\n')
    of_pairs, of_classes = (
        sorespot.select(digits.card, digits.pool[0], budget=20, encoder=tmp_path / f"{task}.toml").ids
        for task in ("verification", "classification")
    )
    assert len(set(of_pairs) & set(of_classes)) >= 15


def test_a_threshold_has_no_part_in_what_the_signals_say_of_the_truth():
    generator, y = torch.Generator().manual_seed(0), torch.arange(300) % 2
    embedding = torch.randn(300, 8, generator=generator) + 2 * y[:, None]
    logits, known = torch.stack([0 * y, embedding[:, 0] - 1], 1), torch.where(torch.arange(300) < 200, -1, y)
    heads = (ClassHead(Classes("ab"), threshold=threshold) for threshold in (None, 0.2))
    plain, cautious = (torch.stack(ShotSignals.of(head, logits, [embedding], y[200:]).given(known)) for head in heads)
    assert torch.equal(plain, cautious)


def test_a_pool_in_parts_is_ranked_nearly_as_well_and_learns_from_every_answer(digits, monkeypatch):
    (x, y), logits = digits.pool, digits.subject.logits(torch.from_numpy(digits.pool[0]).float()[:, None] / 255)
    np.savez("s.npz", id=np.arange(len(y)), scores=logits.numpy())
    wrong, answers = logits.argmax(1).numpy() != y, {str(row): y[row] for row in range(0, 400, 8)}

    def picks():
        result = sorespot.select("predictions:s.npz", x, budget=350, labels=answers, encoder=digits.card)
        return list(map(int, result.ids)), result.summary

    whole, _ = picks()
    monkeypatch.setattr(shards, "MOST_SCORES", 1400)
    monkeypatch.setattr(shards, "_FEWEST_ROWS", 10)
    parted, summary = picks()
    assert "3 parts" in summary["not_checked"]["neighbours"] and sorted(parted) == sorted(whole)
    assert wrong[parted[:60]].mean() > max(wrong[whole[:60]].mean() - 0.1, 2 * wrong.mean())
