"""What a leaf answers: its majority class, or naive Bayes where that has done better."""

from thalweg.models.core.compiled import inlined
from thalweg.models.trees.learning.bayes import naive_bayes
from thalweg.models.trees.structure.layout import ANSWER, BAYES, MAJORITY, NONE, Model
from thalweg.models.trees.structure.nodes import largest, total


@inlined
def answer(model: Model, node: int, n_codes: int, truth: int, weight: float) -> int:
    """Put the class probabilities in ANSWER and return the likeliest class.

    The methods that would have answered `truth`, if it is given, earn `weight`.
    """
    head, by_class, record = model.head[0], model.by_class, model.nodes[node]
    n_classes, informed = head.n_classes, node
    while total(model.counts, informed, n_classes) == 0.0 and model.nodes[informed].parent != NONE:
        informed = model.nodes[informed].parent
    for label in range(n_classes):
        by_class[MAJORITY, label] = model.counts[informed, label]
    chosen = MAJORITY
    if head.adaptive:
        naive_bayes(model, node, n_codes)
        if record.bayes_score >= record.majority_score:
            chosen = BAYES
        if truth != NONE:
            record.majority_score += weight * (largest(by_class, MAJORITY, n_classes) == truth)
            record.bayes_score += weight * (largest(by_class, BAYES, n_classes) == truth)
    mass = total(by_class, chosen, n_classes)
    for label in range(n_classes):
        by_class[ANSWER, label] = by_class[chosen, label] / mass if mass > 0.0 else 1.0 / n_classes
    return largest(by_class, ANSWER, n_classes)
