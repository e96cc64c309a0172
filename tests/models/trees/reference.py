"""The trees once more, as plain recursive NumPy over node objects, to check the kernels against."""

import math
from collections import Counter

import numpy as np
from scipy.special import ndtr, softmax
from scipy.stats import norm

YES, NO = 0, 1


def entropy(weights):
    shares = weights[weights > 0] / weights.sum()
    return -(shares * np.log2(shares)).sum()


class Node:
    """`test` is None, ("<=", column, threshold), ("==", column, code) or ("in", column, 0)."""

    def __init__(self, counts, test=None, children=None):
        self.counts, self.test, self.children = counts, test, children or {}
        self.forget()

    def forget(self):
        self.rows, self.labels, self.weights = [], [], []
        self.events = self.observed = self.majority_score = self.bayes_score = 0

    def values(self, column, label=None):
        """The values seen of one column, with their weights."""
        if not self.rows:
            return np.zeros(0), np.zeros(0)
        values = np.array([row[column] for row in self.rows])
        kept = np.isfinite(values) & (label is None or np.array(self.labels) == label)
        return values[kept], np.array(self.weights)[kept]

    def categories(self, column):
        return list(dict.fromkeys(self.values(column)[0].tolist()))

    def divide(self, test):
        """The estimated class weights of each outcome."""
        operator, column, value = test
        seen = [self.values(column, label) for label in range(len(self.counts))]
        if operator == "in":
            return {code: np.array([w[x == code].sum() for x, w in seen]) for code in self.categories(column)}
        left = np.array([w[x == value].sum() if operator == "==" else below(x, w, value) for x, w in seen])
        return {YES: left, NO: np.maximum(np.array([w.sum() for _, w in seen]) - left, 0)}

    def gain(self, test):
        parts = list(self.divide(test).values())
        weight = sum(part.sum() for part in parts)
        if sum(part.sum() > 0.01 * weight for part in parts) < 2:
            return -1
        return max(entropy(sum(parts)) - sum(part.sum() * entropy(part) for part in parts) / weight, 0)

    def estimate(self, test, branch):
        counts = self.divide(test).get(branch, 0 * self.counts)
        return counts if counts.sum() > 1e-9 or not self.counts.any() else self.counts / self.counts.sum()

    def branch(self, row):
        operator, column, value = self.test
        if not np.isfinite(row[column]):
            return max(sorted(self.children), key=lambda branch: self.children[branch].counts.sum())
        if operator == "in":
            return row[column]
        return YES if (row[column] <= value if operator == "<=" else row[column] == value) else NO

    def leaves(self):
        return [leaf for child in self.children.values() for leaf in child.leaves()] or [self]


def below(values, weights, threshold):
    if not len(values) or threshold < values.min():
        return 0
    if threshold >= values.max():
        return weights.sum()
    mean = np.average(values, weights=weights)
    if weights.sum() <= 1:
        return weights.sum() * (threshold >= mean)
    deviation = math.sqrt((weights * (values - mean) ** 2).sum() / (weights.sum() - 1))
    return weights.sum() * ndtr((threshold - mean) / deviation)


def is_open(test, path):
    for (operator, column, value), branch in path:
        if column != test[1]:
            continue
        if operator == "<=":
            if test[2] >= value if branch == YES else test[2] <= value:
                return False
        elif operator == "in" or branch == YES or value == test[2]:
            return False
    return True


class Tree:
    def __init__(self, settings, nominal, n_classes):
        self.settings, self.nominal = settings, nominal
        self.root = Node(np.zeros(n_classes))
        self.cases = Counter()

    def path(self, row):
        path = [self.root]
        while path[-1].test and path[-1].branch(row) in path[-1].children:
            path.append(path[-1].children[path[-1].branch(row)])
        return path

    def majority(self, row, depth=None):
        counts = next((node.counts for node in reversed(self.path(row)[:depth]) if node.counts.any()), None)
        return 0 * self.root.counts if counts is None else counts / counts.sum()

    def learn(self, row, label, weight):
        node, path = self.root, []
        while True:
            node.counts[label] += weight
            if not node.test or self.settings.kind != "hoeffding":
                node.rows.append(row)
                node.labels.append(label)
                node.weights.append(weight)
                node.observed += weight
                node.events += 1
            if node.events >= (
                self.settings.reevaluation_period if node.test else self.settings.grace_period
            ):
                node.events = 0
                self.review(node, path)
            if not node.test:
                return
            path.append((node.test, node.branch(row)))
            node = node.children.setdefault(path[-1][1], Node(0 * node.counts))

    def best_test(self, node, column, path):
        values, weights = node.values(column)
        tests = []
        if self.nominal[column]:
            large = [c for c in node.categories(column) if weights[values == c].sum() > 0.01 * weights.sum()]
            tests = [("==", column, code) for code in large if is_open(("==", column, code), path)]
            if len(tests) > 1 and not self.settings.binary_splits:
                tests.insert(0, ("in", column, 0))
        elif len(values) and values.min() < values.max():
            n = self.settings.n_thresholds + 1
            tests = [("<=", column, values.min() + i * np.ptp(values) / n) for i in range(1, n)]
            tests = [test for test in tests if is_open(test, path)]
        return max(
            ((node.gain(test), test) for test in tests), key=lambda p: round(p[0], 11), default=(-1, None)
        )

    def review(self, node, path):
        settings, n_present = self.settings, np.count_nonzero(node.counts)
        if n_present < 2 or len(path) >= settings.max_depth:
            return
        offers = [self.best_test(node, column, path) for column in range(len(self.nominal))]
        (second, _), (gain, test) = sorted(offers, key=lambda offer: offer[0])[-2:]
        bound = math.log2(n_present) * math.sqrt(math.log(1 / settings.delta) / (2 * node.observed))
        is_tie = bound < settings.tie_threshold
        if gain <= 1e-10:
            return
        if node.test:
            lead = gain - max(node.gain(node.test), 0)
            if lead > bound or (is_tie and lead > settings.tie_threshold / 2):
                self.adopt(node, path, test)
        elif is_tie or gain - (max(second, 0) if settings.kind == "hoeffding" else 0) > bound:
            self.adopt(node, path, test)

    def adopt(self, node, path, test):
        branches = [b for b in node.divide(test) if test[0] != "in" or is_open(("==", test[1], b), path)]
        fresh = {branch: Node(node.estimate(test, branch)) for branch in branches}
        old = Node(node.counts, node.test, node.children)
        node.test, node.children = test, fresh
        if self.settings.kind == "hoeffding":
            node.forget()
        if not old.test:
            return
        node.observed = 0
        moves = test[:2] == old.test[:2] and test[0] == "<="
        keeps = moves and any(fresh[b].counts.argmax() == old.children[b].counts.argmax() for b in branches)
        if keeps or self.settings.kind != "efdt":
            node.children = {branch: self.project(old, 0, test, branch) for branch in branches}
            for branch, child in node.children.items():
                child.counts = child.counts if moves else fresh[branch].counts
                self.trim(child, len(path) + 1)

    def project(self, node, level, test, branch):
        """The subtree that `node` becomes under one outcome of `test`."""
        if node.test and node.test[1] == test[1]:
            self.cases["same" if node.test == test else f"{node.test[0]} to {test[0]}"] += 1
            carried = self.reconcile(node, test, branch)
            if carried:
                return carried if test[0] == "in" else self.prune(carried, test, branch)
        elif node.test and level < self.settings.reach - 1:
            self.cases["copy"] += 1
            children = {b: self.project(child, level + 1, test, branch) for b, child in node.children.items()}
            return Node(0 * node.counts, node.test, children)
        elif node.test:
            self.cases["out of reach"] += 1
        return Node(node.estimate(test, branch))

    def reconcile(self, node, test, branch):
        if node.test == test or test[0] == "<=":
            return node.children.get(branch)
        if test[0] == "in":
            return node.children[YES] if branch == node.test[2] else None
        if branch == YES:
            return node.children.get(test[2]) if node.test[0] == "in" else None
        rest = {b: child for b, child in node.children.items() if node.test[0] == "==" or b != test[2]}
        return Node(0 * node.counts, node.test, rest) if rest else None

    def prune(self, node, test, branch):
        if node.test and node.test[1] == test[1]:
            if node.test[0] == "in":
                node.children.pop(test[2], None)
                node.test = node.test if node.children else None
            elif not is_open(node.test, [(test, branch)]):
                self.cases["prune"] += 1
                return self.prune(node.children[branch], test, branch)
        node.children = {b: self.prune(child, test, branch) for b, child in node.children.items()}
        return node

    def trim(self, node, depth):
        if node.test and depth >= self.settings.max_depth:
            self.cases["trim"] += 1
            node.counts, node.test, node.children = sum(leaf.counts for leaf in node.leaves()), None, {}
        for child in node.children.values():
            self.trim(child, depth + 1)


class AdaptiveTree(Tree):
    """Naive Bayes or majority at the leaf, then the softmax correction. All classes must be met early."""

    def __init__(self, settings, nominal, n_classes):
        super().__init__(settings, nominal, n_classes)
        self.seen, self.centre, self.variance = np.zeros((3, len(nominal)))
        self.layer, self.trust = np.zeros((n_classes, 1 + len(nominal))), np.array([0.5, 0])
        self.clock = self.total_weight = self.n_classes = 0

    def evidence(self, row, label, weight, depth=None):
        node, majority = self.path(row)[:depth][-1], self.majority(row, depth)
        bayes = self.bayes(row, node, majority)
        chosen = bayes if node.bayes_score >= node.majority_score else majority
        node.majority_score += weight * (majority.argmax() == label)
        node.bayes_score += weight * (bayes.argmax() == label)
        return np.log(chosen + 0.02)

    def bayes(self, row, node, prior):
        logs = np.full(len(prior), -np.inf)
        for label in set(node.labels):
            logs[label] = math.log(prior[label]) if prior[label] else -np.inf
            for column in np.flatnonzero(np.isfinite(row)):
                values, weights = node.values(column, label)
                if self.nominal[column] and node.categories(column):
                    count = weights[values == row[column]].sum()
                    logs[label] += math.log((count + 1) / (weights.sum() + len(node.categories(column))))
                elif overall := self.variance[column]:
                    mean = np.average(values, weights=weights) if len(values) else self.centre[column]
                    squares = (weights * (values - mean) ** 2).sum()
                    variance = (squares + 1e-3 * overall) / (weights.sum() + 1e-3) + 1e-3 * overall
                    logs[label] += norm.logpdf(row[column], mean, math.sqrt(variance))
        return softmax(logs) if np.isfinite(logs).any() else prior

    def test_then_train(self, row, label, weight):
        numbers = np.where(self.nominal, np.nan, row)
        probabilities = np.zeros(len(self.layer))
        self.clock += 1
        self.total_weight += weight
        if known := self.n_classes:
            at_root = self.evidence(row, label, weight, 1) if self.root.test else 0 * probabilities
            evidence = np.array([self.evidence(row, label, weight), at_root])[:, :known]
            scores = (numbers - self.centre) / np.sqrt(np.where(self.variance > 0, self.variance, np.inf))
            inputs = np.append(1, np.nan_to_num(scores.clip(-4, 4)))
            probabilities[:known] = softmax(self.layer[:known] @ inputs + self.trust @ evidence)
            if label < known:
                importance = min(weight * self.clock / self.total_weight, 4)
                errors = importance * ((np.arange(known) == label) - probabilities[:known])
                step = 0.06 * math.sqrt(3000 / min(self.clock + 100, 3000) / (inputs @ inputs))
                self.layer[:known] += step * np.outer(errors, inputs)
                self.trust += 0.005 * evidence @ errors
        self.n_classes = max(known, label + 1)
        for column in np.flatnonzero(np.isfinite(numbers)):
            self.seen[column] = min(self.seen[column] + 1, 1000)
            limit, rate = 30 * math.sqrt(self.variance[column]) or np.inf, 1 / self.seen[column]
            offset = np.clip(numbers[column] - self.centre[column], -limit, limit)
            self.centre[column] += rate * offset
            self.variance[column] = (1 - rate) * (self.variance[column] + rate * offset**2)
        self.learn(row, label, weight)
        return probabilities


class Adwin:
    """Keeps every input, in buckets from oldest to newest."""

    def __init__(self):
        self.buckets = []

    def error_rose(self, error, clock):
        before = [value for bucket in self.buckets for value in bucket]
        self.buckets.append([error])
        for size in (2**level for level in range(20)):
            same = [i for i, bucket in enumerate(self.buckets) if len(bucket) == size]
            if len(same) > 5:
                self.buckets[same[0]] += self.buckets.pop(same[1])
        was_cut = False
        while clock % 32 == 0 and self.differs():
            self.buckets.pop(0)
            was_cut = True
        return was_cut and np.concatenate(self.buckets).mean() > np.mean(before)

    def differs(self):
        values = np.concatenate(self.buckets)
        for boundary in np.cumsum([len(bucket) for bucket in self.buckets]):
            old, new = values[:boundary], values[boundary:]
            if min(len(old), len(new)) > 6:
                spread = (1 / (len(old) - 4) + 1 / (len(new) - 4)) * math.log(
                    2 * math.log(len(values)) / 0.002
                )
                if abs(old.mean() - new.mean()) > math.sqrt(2 * spread * values.var()) + 2 * spread / 3:
                    return True
        return False


class TreePair:
    """PLASTIC-A with majority leaves."""

    def __init__(self, *arguments):
        self.arguments = arguments
        self.trees, self.windows = [Tree(*arguments)], [Adwin()]
        self.clock = self.n_promotions = 0

    def majority(self, row):
        return self.trees[0].majority(row)

    def learn(self, row, label, weight):
        self.clock += 1
        if self.clock > 1:
            errors = [int(tree.majority(row).argmax() != label) for tree in self.trees]
            rose = [window.error_rose(e, self.clock) for window, e in zip(self.windows, errors, strict=True)]
            if rose[-1]:
                self.trees[1:], self.windows[1:] = [Tree(*self.arguments)], [Adwin()]
        widths = [sum(map(len, window.buckets)) for window in self.windows]
        if len(widths) == 2 and min(widths) > 200:
            main, background = (np.concatenate(window.buckets).mean() for window in self.windows)
            bound = math.sqrt(2 * main * (1 - main) * math.log(40) * (1 / widths[0] + 1 / widths[1]))
            if abs(main - background) > bound:
                self.n_promotions += main > background
                del self.trees[int(main < background)], self.windows[int(main < background)]
        for tree in self.trees:
            tree.learn(row, label, weight)
