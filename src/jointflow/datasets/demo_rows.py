"""Rows of generated text for the demo, each with a pattern that a small model can learn in seconds."""

from __future__ import annotations

from random import Random
from typing import Any

_NAMES = ("Ada", "Bo", "Chen", "Dara", "Eli", "Fang", "Gus", "Hana")
_THINGS = ("apples", "coins", "books", "stamps", "shells", "pens")
_PARTS = ("acting", "plot", "music", "ending", "script", "pace")
_OPINIONS = (("dull", "clumsy", "tedious", "flat", "poor"), ("moving", "clever", "superb", "lively", "fine"))
_KINDS = {"动物": "猫狗马牛羊虎", "水果": "桃梨杏枣橘柿", "金属": "金银铜铁锡铝", "颜色": "红黄蓝绿紫灰"}
_OPERATIONS = (("add", "+"), ("subtract", "-"), ("multiply", "*"))
_FUNCTIONS = {
    "Python": ('def {name}(x):\n    """{note}"""\n', "    return {body}\n"),
    "JavaScript": ("// {note}\nconst {name} = (x) => {{\n", "  return {body}\n}}\n"),
    "Go": ("// {note}\nfunc {name}(x int) int {{\n", "    return {body}\n}}\n"),
}


def review(rng: Random) -> tuple[str, int]:
    label = rng.randrange(2)
    remarks = (f"The {part} was {rng.choice(_OPINIONS[label ^ (rng.random() < 0.15)])}." for part in _PARTS)
    return f"Generated review. {' '.join(remarks)}", label


def yes_or_no(rng: Random) -> dict[str, Any]:
    name, thing, answer = rng.choice(_NAMES), rng.choice(_THINGS), rng.random() < 0.6
    deed = rng.choice(("kept", "still has") if answer else ("sold", "gave away"))
    passage = f"{name} bought {rng.randint(2, 99)} {thing} at the market, and {deed} all of them."
    return {
        "question": f"does {name} own any {thing}",
        "title": "Generated",
        "answer": answer,
        "passage": passage,
    }


def exam_question(rng: Random) -> tuple[str, ...]:
    """The question, four options and the right letter."""
    kinds = rng.sample(list(_KINDS), 4)
    right = rng.randrange(4)
    options = (rng.choice(_KINDS[kind]) for kind in kinds)
    return f"（生成）下列哪一个是{kinds[right]}？", *options, "ABCD"[right]


def sum_problem(rng: Random) -> dict[str, str]:
    name, thing, had, got = rng.choice(_NAMES), rng.choice(_THINGS), rng.randint(2, 60), rng.randint(2, 30)
    return {
        "question": f"(Generated) {name} has {had} {thing} and gets {got} more. How many are there now?",
        "answer": f"{had} + {got} = <<{had}+{got}={had + got}>>{had + got} {thing}.\n#### {had + got}",
    }


def function(language: str, number: int) -> dict[str, str]:
    verb, sign = _OPERATIONS[number % len(_OPERATIONS)]
    prompt, solution = _FUNCTIONS.get(language, _FUNCTIONS["Python"])
    name = f"{verb}_{number}"
    return {
        "task_id": f"{language}/{number}",
        "prompt": prompt.format(name=name, note=f"Generated: {verb} a whole number and {number}."),
        "entry_point": name,
        "canonical_solution": solution.format(body=f"x {sign} {number}"),
    }
