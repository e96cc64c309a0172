"""The four trees. They differ in when, and how, a node may change its test."""

from thalweg.models.trees.classifier import TreeClassifier


class HoeffdingTree(TreeClassifier):
    """Splits a leaf once its best test clearly beats the second best, and never revises.

    The fastest of the four, and the slowest to grow. Takes the parameters of `Plastic`, except
    `reevaluation_period` and `reach`. Domingos and Hulten, "Mining High-Speed Data Streams", KDD 2000.
    """

    _kind = "hoeffding"


class Efdt(TreeClassifier):
    """Splits as soon as a test is clearly useful, and regrows the subtree when a better one turns up.

    Takes the parameters of `Plastic`, except `reach`. Manapragada, Webb and Salehi, "Extremely Fast
    Decision Tree", KDD 2018.
    """

    _kind = "efdt"


class Plastic(TreeClassifier):
    """Grows like `Efdt`, but reorders a subtree under its new test instead of discarding it.

    Heyden et al., "Leveraging Plasticity in Incremental Decision Trees", ECML PKDD 2024.

    >>> model = Plastic(leaves="majority")
    >>> for hour in range(2400):
    ...     model.learn_one({"hour": hour % 24}, "day" if hour % 24 > 6 else "night")
    >>> explanation = model.explain_one({"hour": 3})
    >>> explanation.label, str(explanation.path[0])
    ('night', 'hour <= 6.27273')

    Parameters, all by keyword:
        leaves: "adaptive" is the more accurate; with "majority" the path alone decides the answer.
        feature_types: "numeric" or "categorical" by name or position, such as for coded categories.
        max_bytes: the cap on nodes and statistics. The nodes longest without a row make way.
        delta: the accepted chance of a wrong split. Higher grows sooner, on less evidence.
        grace_period: rows between a leaf's attempts to split. Higher is faster and reacts later.
        reevaluation_period: the same for an inner node's attempts to change its test.
        tie_threshold: once gains are known to within this many bits, the best test wins even a near tie.
        n_thresholds: thresholds tried on each numeric feature. Higher is finer and slower.
        max_depth: the most conditions on a path.
        reach: the levels that a restructuring reorders. Higher keeps more, in more nodes.
        binary_splits: test categories only as "equal or not", never with one branch each.
    """

    _kind = "plastic"


class PlasticA(TreeClassifier):
    """A `Plastic` that starts a second tree when its error rises, and switches if that one does better.

    The one to try first. Takes the parameters of `Plastic`, and comes from the same paper.
    """

    _kind = "plastic-a"
