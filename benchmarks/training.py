"""Train the model for lone pages, and write crawler/content/text/model.json.

    pip install -r benchmarks/peers/training.txt
    python -m benchmarks.training FOLDER

benchmarks/public_pages.py says what the folder holds. It takes about a minute, on one core.
"""

import argparse
import json
import re
import zlib
from collections import Counter, defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import turbohtml
from catboost import CatBoostClassifier
from scipy import optimize, sparse, special

from benchmarks import public_pages
from crawler.content.text import features, model
from crawler.content.text.page_parts import Parts
from crawler.content.text.segments import Layout, Segment

FOLDS = 4
FEWEST_HOSTS = 8  # that have a token
PENALTIES = {"names": 300, "outer_names": 300, "texts": 20}
SET_WEIGHTS = {"WCXB": 1, "Articles": 20}
TREES = {
    "iterations": 60,
    "depth": 4,
    "learning_rate": 0.26,
    "l2_leaf_reg": 100,
    "bootstrap_type": "No",
    "random_strength": 0,
    "border_count": 24,
    "leaf_estimation_iterations": 1,
}
words = re.compile(r"\w+").findall

Token = tuple[str, str]  # with the name of its table


class Example:
    """A page's segments, with the tokens, the label and the weight of each."""

    def __init__(self, page: public_pages.Page, weight: float) -> None:
        self.host = page.host
        self.parts = Parts(turbohtml.parse(page.html), page.url, is_lone=True)
        self.parts.clean()
        self.layout = Layout(self.parts.body)
        most, inherited = features.holding_most(self.layout), {None: []}
        for box in self.layout.boxes:
            table = "outer_names" if box in most else "names"
            own = [(table, token) for token in features.name_tokens(box)]
            inherited[box] = inherited[box.parent] + own
        self.names = [inherited[segment.box] for segment in self.layout.segments]
        self.texts = [
            [("texts", token) for token in features.text_tokens(s)] for s in self.layout.segments
        ]
        found = list(map(words_of, self.layout.segments))
        self.labels = labels(found, page.text)
        # A segment counts as it does in the page's F1, and a little more if it is short.
        sizes, true_size = np.array(list(map(len, found))), len(words(page.text))
        self.weights = 30 * weight * np.minimum((sizes + 4) / (max(true_size, 100) + 100), 0.15)
        self.is_usable = self.labels @ sizes > true_size / 2  # Some texts came from scripts.

    def rows(self, by_names: list[float], by_text: list[float]) -> list[tuple[float, ...]]:
        context = features.Context(self.layout, self.parts, by_names, by_text)
        return [
            context.own(segment.position) + context.of_group(context.groups[segment.box])
            for segment in self.layout.segments
        ]


def words_of(segment: Segment) -> tuple[str, ...]:
    pieces = (n.strings if n.select_one("br, li, td") else [n.text] for n in segment.nodes)
    return tuple(words(" ".join(text for piece in pieces for text in piece).lower()))


def labels(segments: list[tuple[str, ...]], truth: str) -> np.ndarray:
    """How much of each segment is in the true text. Short and repeated ones go by their place."""
    true = words(truth.lower())
    joined, runs = f" {' '.join(true)} ", set(zip(true, true[1:], true[2:], strict=False))
    lines = Counter(tuple(words(line)) for line in truth.lower().splitlines())
    repeats = Counter(segments)
    found, sure = np.zeros(len(segments)), np.zeros(len(segments))
    for i, own in enumerate(segments):
        if len(own) > 3:
            covered = {j + k for j in range(len(own)) if own[j : j + 3] in runs for k in range(3)}
            share = len(covered) / len(own)
            found[i] = share if share >= 0.5 else 2 * share**2
            sure[i] = (share > 0.6 and repeats[own] == 1) * share * min(len(own), 30)
    near = np.convolve([*sure, 0], 0.7 ** np.abs(np.arange(-15, 16)))[15:]
    places = defaultdict(list)
    for i, own in enumerate(segments):
        if 0 < len(own) <= 3:
            found[i] = own in lines or 0.5 * (near[i] > 10 and f" {' '.join(own)} " in joined)
        if found[i] >= 0.5:
            places[own].append(i)
    for own, positions in places.items():
        times = joined.count(" ".join(own)) if len(own) > 3 else lines[own]
        found[sorted(positions, key=lambda i: -round(near[i] / 10))[max(times, 1) :]] = 0
    return found


def vocabulary(examples: list[Example]) -> dict[Token, int]:
    hosts = defaultdict(set)
    for example in examples:
        for token in set().union(*example.names, *example.texts):
            hosts[token].add(example.host)
    common = sorted(token for token, found in hosts.items() if len(found) >= FEWEST_HOSTS)
    return {token: column for column, token in enumerate(common)}


def counts(rows: list[list[Token]], columns: dict[Token, int]) -> sparse.csr_array:
    known = [[columns[token] for token in row if token in columns] for row in rows]
    indices = np.fromiter((column for row in known for column in row), np.int32)
    starts = np.cumsum([0, *map(len, known)])
    return sparse.csr_array((np.ones(len(indices)), indices, starts), (len(rows), len(columns)))


def fit_linear(x: sparse.csr_array, y: np.ndarray, w: np.ndarray, penalty: np.ndarray):
    """Logistic regression. The columns are scaled, so that it needs few steps."""
    scale = 1 / np.sqrt(0.05 * (x.multiply(x).T @ w) + penalty)

    def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        b = scaled * scale
        z = x @ b
        slope = x.T @ (w * (special.expit(z) - y)) + penalty * b
        return w @ (np.logaddexp(0, z) - y * z) + penalty @ b**2 / 2, slope * scale

    start = np.zeros(len(scale))
    return (
        optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 50}).x
        * scale
    )


def fit_trees(rows: np.ndarray, y: np.ndarray, w: np.ndarray) -> list[model.Tree]:
    quiet = {"thread_count": 1, "verbose": False, "allow_writing_files": False}
    fitted = CatBoostClassifier(loss_function="CrossEntropy", **TREES, **quiet).fit(
        rows, y, sample_weight=w
    )
    with TemporaryDirectory() as folder:
        fitted.save_model(f"{folder}/trees.json", format="json")
        trees = json.loads(Path(folder, "trees.json").read_text())["oblivious_trees"]
    return [
        model.Tree(
            [(s["float_feature_index"], float(f"{s['border']:.5g}")) for s in tree["splits"]],
            [round(value * model.SCALE) for value in tree["leaf_values"]],
        )
        for tree in trees
    ]


def train(examples: list[Example]) -> model.Weights:
    columns = vocabulary(examples)
    names = counts([row for e in examples for row in e.names], columns)
    texts = counts([row for e in examples for row in e.texts], columns)
    x = names + texts
    y, w = (np.concatenate([getattr(e, name) for e in examples]) for name in ("labels", "weights"))
    penalty = np.array([PENALTIES[table] for table, _ in columns])
    # The trees must see the linear scores as they are on sites that were not trained on.
    folds = np.array([zlib.crc32(e.host.encode()) % FOLDS for e in examples for _ in e.labels])
    by_names, by_text = np.zeros(len(y)), np.zeros(len(y))
    for fold in range(FOLDS):
        out = folds == fold
        b = fit_linear(x[~out], y[~out], w[~out], penalty)
        by_names[out], by_text[out] = names[out] @ b, texts[out] @ b
    ends = np.cumsum([len(e.labels) for e in examples])[:-1]
    rows = [
        np.array(e.rows(a.tolist(), b.tolist()), np.float32)
        for e, a, b in zip(examples, np.split(by_names, ends), np.split(by_text, ends), strict=True)
    ]
    linear = np.rint(fit_linear(x, y, w, penalty) * model.SCALE).astype(int).tolist()
    tables = {table: {} for table in PENALTIES}
    for (table, token), b in zip(columns, linear, strict=True):
        if abs(b) > 2:
            tables[table][token] = b
    asked = special.expit(by_names + by_text) > model.HOPELESS / 2
    trees = fit_trees(np.concatenate(rows)[asked], y[asked], w[asked])
    return model.Weights(public_pages.CREDIT, **tables, trees=trees)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="of the public pages")
    sets = public_pages.for_training(parser.parse_args().folder)
    examples = [Example(page, SET_WEIGHTS[name]) for name, pages in sets.items() for page in pages]
    packed = msgspec.json.encode(train([example for example in examples if example.is_usable]))
    Path(model.__file__).with_suffix(".json").write_bytes(packed + b"\n")
    print(
        *(f"{name}: {len(pages)} pages." for name, pages in sets.items()), f"{len(packed):,} bytes."
    )


if __name__ == "__main__":
    main()
