"""The recipes that need only torch. On two ranks, a sum has the same bits in either order."""

import pytest


@pytest.mark.parametrize("name", ["ddp", "fsdp"])
def test_it_learns_exactly_as_on_gloo(run_recipe, name):
    result = run_recipe(name, "antiphon")
    assert result == run_recipe(name, "gloo")
    assert float(result.split()[1]) < 0.2
