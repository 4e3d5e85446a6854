"""Segmentation's loss, its metric, and the sample of pixels that the evidence keeps."""

import tracemalloc

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score

from fedtally.common.tasks.metrics.dice import Dice
from fedtally.common.tasks.pixel_sample import KEPT_PIXELS, classes_and_weights, sample_pixels
from fedtally.common.tasks.segmentation import Segmentation

BINARY = Segmentation(classes=("0", "1"))


def task_of(classes):
    return Segmentation(classes=tuple(map(str, range(classes))))


def spots(count, side, seed):
    """Return masks of one spot of radius 2 to 6, and predictions with misses and stray pixels."""
    rng = np.random.default_rng(seed)
    rows, columns = np.ogrid[:side, :side]
    row, column = rng.uniform(8, side - 8, (2, count, 1, 1))
    radius = rng.uniform(2, 6, (count, 1, 1))
    masks = np.hypot(rows - row, columns - column) < radius
    marked = np.hypot(rows - row - 1.5, columns - column) < radius
    marked &= rng.random((count, 1, 1)) < 0.8
    marked |= rng.random(masks.shape, np.float32) < 5e-5
    return masks.astype(np.uint8), np.stack([~marked, marked], axis=1).astype(np.float32)


def kept(task, predictions, masks):
    rows = np.arange(len(masks))
    return task.kept_predictions(predictions, masks, rows), task.kept_targets(masks)


@pytest.mark.parametrize("seed", range(20))
def test_dice_is_the_f1_of_the_pooled_pixels(seed):
    rng = np.random.default_rng(seed)
    classes = rng.integers(2, 6)
    sides = rng.integers(1, 5, rng.integers(2, 4))
    masks = rng.choice(rng.integers(classes, size=3), (6, *sides)).astype(np.uint8)
    masks.flat[0] = 1
    predictions = rng.integers(3, size=(2, 6, classes, *sides)) / 2  # with many ties
    weightings = np.column_stack([np.ones(6), [1, *rng.integers(3, size=5)]])
    dice = Dice(task_of(classes))
    scores = dice.scores(dice.statistics(predictions, masks), masks, weightings)
    for model, weighting in np.ndindex(2, 2):
        rows = np.repeat(np.arange(6), weightings[:, weighting].astype(int))
        true = masks[rows].ravel()
        predicted = predictions[model, rows].argmax(axis=1).ravel()
        expected = f1_score(true, predicted, labels=np.unique(true[true > 0]), average="macro")
        assert scores[model, weighting] == pytest.approx(expected)


def test_a_constant_answer_is_scored_without_filling_memory():
    masks = np.zeros((64, 64, 64), np.uint8)
    masks[:, :16] = 3
    tracemalloc.start()
    [score] = Dice(task_of(8)).constant_scores(masks, np.ones((64, 1)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert score == pytest.approx(2 * 0.25 / 1.25)
    assert peak < 8e6  # the eight answers, written out, would take 134 MB


@pytest.mark.parametrize("sides", [(300, 300), (40, 50, 60)])
def test_what_is_kept_is_bounded_and_has_each_class_exactly(sides):
    task = task_of(4)
    masks = np.zeros((3, *sides), np.uint8)
    masks[0, :20] = 1
    masks[1].flat[777] = 3  # a single pixel
    one_hot = np.moveaxis(np.eye(4, dtype=np.float32)[masks], -1, 1)
    predictions, targets = kept(task, one_hot, masks)
    assert targets.size <= KEPT_PIXELS
    assert predictions.shape == (3, 4, *targets.shape[1:])
    assert targets.ndim == masks.ndim
    assert Dice(task).score(predictions, targets) == 1
    fractions = np.bincount(masks.ravel()) / masks.size
    assert task.summary(targets, 1).tolist() == task.summary(masks, 1).tolist() == list(fractions)
    assert np.array_equal(task.kept_predictions(one_hot[2:], masks, np.array([2])), predictions[2:])


def test_small_masks_are_kept_whole():
    masks, predictions = spots(10, 32, 0)
    assert all(map(np.array_equal, kept(BINARY, predictions, masks), (predictions, masks)))


@pytest.mark.parametrize("seed", range(30))
def test_a_sample_has_distinct_pixels_whose_weights_count_each_class(seed):
    rng = np.random.default_rng(seed)
    mask = np.kron(rng.integers(3, size=(2, 3)), np.ones(rng.integers(1, 9, 2), np.uint8))
    count = rng.integers(6, mask.size + 1)
    pixels, weights = sample_pixels(mask, count, seed)
    assert len(set(pixels)) == count
    assert np.array_equal(np.bincount(mask.ravel()[pixels], weights), np.bincount(mask.ravel()))


def test_a_weighted_count_is_unbiased():
    [mask], _ = spots(1, 24, 0)
    is_marked = np.random.default_rng(0).random(mask.size) < np.linspace(0, 0.5, mask.size)
    samples = (sample_pixels(mask, 40, seed) for seed in range(500))
    counts = np.array([weights @ is_marked[pixels] for pixels, weights in samples])
    assert counts.mean() == pytest.approx(is_marked.sum(), abs=3 * counts.std() / 500**0.5)


@pytest.mark.parametrize("seed", range(2))
def test_the_sample_gives_the_dice_of_a_rare_foreground(seed):
    masks, predictions = spots(40, 256, seed)
    assert masks.mean() < 0.002
    dice = Dice(BINARY)
    whole = dice.score(predictions, masks)
    assert dice.score(*kept(BINARY, predictions, masks)) == pytest.approx(whole, abs=0.03)


def test_other_examples_targets_score_no_better_than_a_constant_answer():
    masks, predictions = spots(60, 64, 0)
    predictions, targets = kept(BINARY, predictions, masks)
    dice = Dice(BINARY)
    [constant] = dice.constant_scores(targets, np.ones((60, 1)))
    assert dice.score(predictions, np.roll(targets, 1, axis=0)) < 1.2 * constant
    assert dice.score(predictions, targets) > 10 * constant


@pytest.mark.parametrize(("side", "tolerance"), [(64, 1e-12), (160, 0.03)])
def test_a_users_function_gets_plain_masks_with_the_samples_score(side, tolerance):
    masks, predictions = spots(60, side, 0)
    sample = kept(BINARY, predictions, masks)
    assert classes_and_weights(sample[1])[1].max() > 1
    plain_predictions, plain_masks = BINARY.for_own_metric(*sample)
    assert plain_masks.size <= 2**19
    assert plain_masks.mean() == pytest.approx(masks.mean(), rel=2 * tolerance)
    score = f1_score(plain_masks.ravel(), plain_predictions.argmax(axis=1).ravel())
    assert score == pytest.approx(Dice(BINARY).score(*sample), abs=tolerance)


@pytest.mark.parametrize("weights", [None, torch.tensor([0.5, 2.0, 4.0])])
@pytest.mark.parametrize("sides", [(4, 5), (2, 3, 4)])
def test_the_loss_is_cross_entropy_plus_soft_dice(sides, weights):
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(2, 3, *sides, generator=generator)
    masks = torch.randint(3, (2, *sides), generator=generator)
    expected = torch.nn.functional.cross_entropy(logits, masks, weights)
    for index in (1, 2):
        predicted, is_true = logits.softmax(1)[:, index], masks == index
        dice = (2 * predicted[is_true].sum() + 1) / (predicted.sum() + is_true.sum() + 1)
        expected += (1 - dice) / 2
    torch.testing.assert_close(task_of(3).loss(logits, masks.to(torch.uint8), weights), expected)
