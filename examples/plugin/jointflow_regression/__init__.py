"""Declares the recipe. `jointflow plan` imports this, so MindSpore stays out of it."""

from jointflow.recipes.params import TrainingParams
from jointflow.recipes.registry import Recipe


class Params(TrainingParams):
    target: str = "y"


RECIPE = Recipe("regression", params="jointflow_regression:Params", train="jointflow_regression.train:train")
