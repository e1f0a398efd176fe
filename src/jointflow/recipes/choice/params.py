from __future__ import annotations

from jointflow.recipes.text.params import Params as TextParams


class Params(TextParams):
    """The model is the text recipe's: it scores each option as a pair with its question."""
