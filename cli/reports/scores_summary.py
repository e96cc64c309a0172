"""A model's scores in words, for a replay and for `thalweg model show`."""

from collections.abc import Callable, Mapping
from typing import Any

from thalweg.cli.terminal import decimal, describe_baselines, percent, quantity, say, say_some, tabulate

Figures = Mapping[str, Any]

_RARE = 0.2
_REFERRED = "were referred; recall, shares of classes and scores of probabilities leave them out"
_LOSS_OF_NO_CHANCE = 36
_ROWS_SHOWN = 12


def has_rare_class(found: Figures) -> bool:
    """Then accuracy says little, since never answering with that class scores well."""
    return found.get("positive_rate") is not None and found["positive_rate"] < _RARE


def is_worse_than_mean(found: Figures) -> bool:
    """A mean gives up some MAE for its RMSE, and a median the reverse. So both must be worse."""
    return found["mae"] is not None and all(found[x] > found[f"constant_{x}"] for x in ("mae", "rmse"))


def total_cost(found: Figures) -> float:
    """Of a row's errors, and of the features that it bought."""
    return float(found["mean_error_cost"] + (found["mean_cost"] if "cost" in found else 0))


def print_scores(found: Figures) -> None:
    if not found["labelled"]:
        return
    if found.get("task") == "regression":
        _print_values(found)
        return
    if not has_rare_class(found):
        _print_accuracy(found)
    if not found.get("scored"):
        return
    if found["positive_label"] is not None:
        _print_positive(found)
    verdict = ", so the constant is better" if found["log_loss"] > found["constant_log_loss"] else ""
    say(
        f"Log loss {decimal(found['log_loss'])}; "
        f"a constant has {decimal(found['constant_log_loss'])}{verdict}"
    )
    if (share := _LOSS_OF_NO_CHANCE * found["unforeseen"] / found["scored"]) > found["log_loss"] / 20:
        say(f"  {decimal(share)} of it is from {found['unforeseen']:,} labels that were given no chance")
    say(
        f"Brier score {decimal(found['brier'])}; a constant has {decimal(found['constant_brier'])}. "
        f"Calibration error {decimal(found['calibration_error'])}"
    )
    if (recent := found["recent"])["count"] < found["scored"]:
        figures = (f"{title} {cell}" for title, cell in _figures(recent, found).items())
        say(f"On the latest {recent['count']:,}: {', '.join(figures)}")
    if has_rare_class(found):
        _print_accuracy(found)
    if len(found["classes"]) > 2:
        _print_table("Class", found["classes"], _class_figures)
    for feature, values in found["segments"].items():
        _print_table(feature, values, lambda figures: _figures(figures, found))


def value_figures(part: Figures) -> dict[str, str]:
    errors = {
        "MAE": "mae",
        "constant's MAE": "constant_mae",
        "RMSE": "rmse",
        "constant's RMSE": "constant_rmse",
    }
    figures = {title: quantity(part[name]) for title, name in errors.items()}
    return figures | {"R2": decimal(part["r2"]), "coverage": percent(part["coverage"])}


def _print_values(found: Figures) -> None:
    if found["mae"] is None:
        return
    say(
        f"Mean absolute error {quantity(found['mae'])}; a constant has {quantity(found['constant_mae'])}, "
        f"and the latest label {quantity(found['no_change_mae'])}"
    )
    verdict = ", so the constant is better" if is_worse_than_mean(found) else ""
    say(
        f"RMSE {quantity(found['rmse'])} (R2 {decimal(found['r2'])}); "
        f"a constant has {quantity(found['constant_rmse'])}{verdict}"
    )
    if found["coverage"] is not None:
        width = quantity(found["interval_width"])
        say(f"The intervals covered {percent(found['coverage'])} of the labels, with a mean width of {width}")
    if found["unanswered"] > found["labelled"] / 100:
        say(f"These leave out the {found['unanswered']:,} rows that came before the model had a label")
    if (recent := found.get("recent")) and recent["count"] < found["scored"]:
        figures = (f"{title} {cell}" for title, cell in value_figures(recent).items())
        say(f"On the latest {recent['count']:,}: {', '.join(figures)}")
    for feature, values in found.get("segments", {}).items():
        _print_table(feature, values, value_figures)


def _print_accuracy(found: Figures) -> None:
    balanced, kappa = percent(found["balanced_accuracy"]), found["kappa"]
    say(f"Accuracy {percent(found['accuracy'])} (balanced {balanced}, kappa {decimal(kappa)})")
    say(describe_baselines(found["majority_accuracy"], found["no_change_accuracy"]))
    if found["unanswered"] > found["labelled"] / 100:
        refers = found.get("referred") or found.get("counters", {}).get("cases_referred")
        cause = _REFERRED if refers else "came before the model had a label"
        say(f"These count as wrong the {found['unanswered']:,} rows that {cause}")


def _print_positive(found: Figures) -> None:
    label, rate = found["positive_label"], found["positive_rate"]
    say(
        f"AUC {decimal(found['auc'])} and average precision {decimal(found['average_precision'])} "
        f"for the class {label!r}; a constant has 0.500 and {decimal(rate)}"
    )
    of_class = found["classes"].get(label, {"precision": None, "recall": None, "count": 0})
    say(
        f"Flagged {percent(found['flag_rate'])} ({round(found['flag_rate'] * found['scored']):,}), "
        f"where {percent(rate)} ({of_class['count']:,}) are positive: "
        f"precision {percent(of_class['precision'])}, recall {percent(of_class['recall'])}"
    )


def _figures(part: Figures, whole: Figures) -> dict[str, str]:
    figures = {"log loss": decimal(part["log_loss"]), "constant": decimal(part["constant_log_loss"])}
    if whole["positive_label"] is None:
        return figures
    rates = {"positive": percent(part["positive_rate"]), "flagged": percent(part["flag_rate"])}
    return _ranking(part) | figures | rates


def _class_figures(of_class: Figures) -> dict[str, str]:
    return {"precision": percent(of_class["precision"]), "recall": percent(of_class["recall"])} | _ranking(
        of_class
    )


def _ranking(part: Figures) -> dict[str, str]:
    return {"AUC": decimal(part["auc"]), "average precision": decimal(part["average_precision"])}


def _print_table(
    title: str, parts: Mapping[str, Figures], describe: Callable[[Figures], dict[str, str]]
) -> None:
    rows = [
        {title[:40] + ":": name[:40], "labels": f"{part['count']:,}"} | describe(part)
        for name, part in parts.items()
    ]
    say_some([f"  {line}" for line in tabulate(rows)], 1 + _ROWS_SHOWN)
