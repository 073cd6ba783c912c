import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convlet import TrainingOptions
from convlet.training.schedule import Schedule

shuffles = st.sampled_from(["every-epoch", "once", "never"])


def schedule(count, batch=10, **options):
    return Schedule(TrainingOptions(mini_batch_size=batch, **options), count)


def epoch(plan, number):
    return (
        plan.batches((number - 1) * plan.iterations_per_epoch + 1, plan.iterations_per_epoch).ravel().tolist()
    )


@given(st.integers(1, 90), st.integers(1, 40), shuffles, st.integers(1, 10**12), st.integers(0, 2**62))
def test_an_epoch_starts_with_what_the_one_before_left_over(count, batch, shuffle, number, seed):
    plan = schedule(count, batch, shuffle=shuffle, seed=seed)
    before, after = epoch(plan, number), epoch(plan, number + 1)
    leftovers = set(range(count)) - set(before)
    assert len(set(before)) == len(before) == max(count // batch, 1) * min(batch, count)
    assert set(after[: len(leftovers)]) == leftovers


@given(st.integers(1, 90), st.integers(1, 40), shuffles, st.integers(1, 29))
def test_batches_do_not_depend_on_how_they_are_asked_for(count, batch, shuffle, cut):
    whole, later = (schedule(count, batch, shuffle=shuffle) for _ in range(2))
    assert np.array_equal(whole.batches(1, 30)[cut:], later.batches(cut + 1, 30 - cut))


def test_shuffles():
    never, once, every = (schedule(40, shuffle=name) for name in ("never", "once", "every-epoch"))
    assert epoch(never, 1) == epoch(never, 2) == list(range(40))
    assert epoch(never, 1) != epoch(once, 1) == epoch(once, 2)
    assert len({tuple(epoch(every, number)) for number in (1, 2, 3)}) == 3


@pytest.mark.parametrize(
    ("options", "iterations"),
    [
        ({"max_epochs": 4}, 216),
        ({"max_iterations": 9000}, 9000),
        ({"max_epochs": 4, "max_iterations": 100}, 100),
    ],
)
def test_length(options, iterations):
    assert schedule(7000, 128, **options).iterations == iterations


def test_rates():
    def rates(name, **options):
        return schedule(20, initial_learn_rate=2, max_epochs=5, learn_rate_schedule=name, **options).rates(
            1, 10
        )

    assert rates("none").tolist() == [2] * 10
    piecewise = rates("piecewise", learn_rate_drop_factor=0.5, learn_rate_drop_period=2)
    assert piecewise.tolist() == [2] * 4 + [1] * 4 + [0.5] * 2
    assert rates("cosine")[[0, 5, 9]] == pytest.approx([2, 1, 0.0489], abs=1e-4)
    assert rates("one-cycle")[[0, 1, 3, 9]] == pytest.approx([0.08, 0.72, 2, 0.0990], abs=1e-4)
