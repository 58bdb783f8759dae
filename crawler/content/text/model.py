"""How likely each segment of a lone page is to be content.

`model.json` is written by `benchmarks/training.py`, and credits the pages that it was trained on.
"""

from bisect import bisect_left
from functools import cache
from importlib.resources import files
from itertools import accumulate, repeat
from operator import getitem

import msgspec

from crawler.content.text import features
from crawler.content.text.page_parts import Parts
from crawler.content.text.segments import Box, Layout

HOPELESS = 0.15  # Trees do not save what the linear model finds less likely, so they skip it.
SCALE = 1000  # Weights are whole thousandths, which add up alike on every machine.


class Tree(msgspec.Struct, array_like=True):
    """All nodes of a level ask the same question, so the answers are the bits of a leaf's number."""

    questions: list[tuple[int, float]]  # whether a column is above a threshold
    leaves: list[int]


class Weights(msgspec.Struct):
    credit: list[str]
    names: dict[str, int]
    outer_names: dict[str, int]  # of the boxes that hold most of the page
    texts: dict[str, int]
    trees: list[Tree]


class Model:
    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._leaves = [tree.leaves for tree in weights.trees]
        # All trees are asked at once: a column's value gives a number with a byte for each tree.
        bits: dict[int, dict[float, int]] = {}
        for number, tree in enumerate(weights.trees):
            for level, (column, threshold) in enumerate(tree.questions):
                asked = bits.setdefault(column, {})
                asked[threshold] = asked.get(threshold, 0) | 1 << 8 * number + level
        self._thresholds = [sorted(bits.get(column, ())) for column in range(max(bits) + 1)]
        self._answers = [
            list(accumulate((bits[column][each] for each in thresholds), initial=0))
            for column, thresholds in enumerate(self._thresholds)
        ]

    def chances(self, layout: Layout, parts: Parts) -> list[float]:
        weights, most = self._weights, features.holding_most(layout)
        by_box: dict[Box | None, float] = {None: 0}
        known: dict[object, float] = {}
        for box in layout.boxes:
            if (score := known.get(key := (box.tag, box.names, box in most))) is None:
                table = weights.outer_names if box in most else weights.names
                score = known[key] = _sum(table, features.name_tokens(box))
            by_box[box] = by_box[box.parent] + score
        by_names = [by_box[segment.box] for segment in layout.segments]
        by_text = [_sum(weights.texts, features.text_tokens(s)) for s in layout.segments]
        return self._by_trees(layout, features.Context(layout, parts, by_names, by_text))

    def _by_trees(self, layout: Layout, context: features.Context) -> list[float]:
        chances = context.chances.copy()
        by_group: dict[Box, int] = {}
        for i, segment in enumerate(layout.segments):
            if chances[i] > HOPELESS:
                own, group = context.own(i), context.groups[segment.box]
                if group not in by_group:
                    by_group[group] = self._ask(context.of_group(group), len(own))
                leaves = (by_group[group] + self._ask(own, 0)).to_bytes(len(self._leaves), "little")
                chances[i] = features.logistic(sum(map(getitem, self._leaves, leaves)) / SCALE)
        return chances

    def _ask(self, values: tuple[float, ...], column: int) -> int:
        thresholds, answers = self._thresholds, self._answers
        if column:
            thresholds, answers = thresholds[column:], answers[column:]
        return sum(map(getitem, answers, map(bisect_left, thresholds, values)))


def _sum(weights: dict[str, int], tokens: list[str]) -> float:
    return sum(map(weights.get, tokens, repeat(0))) / SCALE


@cache
def trained() -> Model:
    packed = files(__package__).joinpath("model.json").read_bytes()
    return Model(msgspec.json.decode(packed, type=Weights))
