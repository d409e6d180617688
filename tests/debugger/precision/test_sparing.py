import math

import pytest

from graphlab.debugger.comparison.metrics import as_metric
from graphlab.debugger.precision.sparing import fewest_to_spare

HARMS = {layer: 1 / (layer + 1) ** 2 for layer in range(200)}


def search(max_error, true=HARMS, estimates=HARMS, floor=0.0):
    def measure(spared):
        return floor + sum(harm for layer, harm in true.items() if layer not in spared), len(true) + 3 * len(spared)

    return fewest_to_spare(lambda: estimates, measure, max_error, as_metric("kl"), "int8", second_chances=3)


@pytest.mark.parametrize("estimates", [HARMS, dict.fromkeys(HARMS, 1.0), dict.fromkeys(HARMS, math.inf)])
@pytest.mark.parametrize("max_error", [1, 0.1, 0.001])
def test_the_fewest_layers_are_spared_however_poor_the_estimates(max_error, estimates):
    fewest = next(count for count in range(200) if sum(list(HARMS.values())[count:]) <= max_error)
    trade = search(max_error, estimates=estimates)
    assert trade.is_met and trade.chosen.spared == tuple(range(fewest))
    assert len(trade.trials) <= (7 if estimates is HARMS else 22)


def test_nothing_is_ranked_if_nothing_must_be_spared():
    trade = search(2, estimates=None)
    assert trade.is_met and [trial.spared for trial in trade.trials] == [()]


def test_a_layer_that_was_ranked_too_high_is_rounded_after_all():
    true = {"a": math.inf, "harmless": 0.0, "b": math.nan, "c": 0.01}
    assert search(0.1, true, dict.fromkeys(true, 1.0)).chosen.spared == ("a", "b")


def test_a_budget_that_cannot_be_met_is_said_so():
    trade = search(1e-9)
    assert not trade.is_met and len(trade.chosen.spared) == 200
    assert "cannot be met in int8" in trade.verdict and "2.5e-05" in trade.verdict
    assert "cannot be met: the least KL divergence that was measured is 0.5" in search(0.1, floor=0.5).verdict
