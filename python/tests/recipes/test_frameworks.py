"""The recipes that need other packages and models. scripts/test-recipes runs these."""

import pytest


def test_generation_gives_the_text_that_it_gives_on_gloo(run_recipe):
    text = run_recipe("generate", "antiphon")
    assert text == run_recipe("generate", "gloo")
    assert "The capital of France is Paris" in text


@pytest.mark.parametrize("name", ["with_accelerate", "with_trainer"])
def test_hugging_face_trains_exactly_as_on_gloo(run_recipe, name):
    result = run_recipe(name, "antiphon")
    assert result == run_recipe(name, "gloo")
    assert result.endswith(" on 2 ranks")


@pytest.mark.parametrize("name", ["with_lightning", "with_fabric"])
def test_lightning_trains_exactly_as_on_gloo_and_takes_a_hook(run_recipe, name):
    result = run_recipe(name, "antiphon", starts_itself=True)
    assert result == run_recipe(name, "gloo", starts_itself=True)
    compressed = run_recipe(name, "antiphon", "bf16", starts_itself=True)
    assert compressed != result
    assert float(compressed.split()[1]) == pytest.approx(float(result.split()[1]), rel=0.05)
