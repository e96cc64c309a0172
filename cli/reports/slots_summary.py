"""What serves a pipeline, and how its challengers and artifacts compare with that, in words."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from thalweg.cli.terminal import decimal, percent, quantity, say
from thalweg.schemas.config.settings import MAIN, RETIRING
from thalweg.workers.engine.programs.predict.slots import Design
from thalweg.workers.engine.programs.predict.trial import LEAST_RARE_LABELS, LEAST_RECENT_LABELS
from thalweg.workers.engine.scoring.evidence import EVIDENCE_NEEDED

_FEATURES_SHOWN = 8


def print_slots(found: Mapping[str, Any]) -> None:
    """A pipeline that only runs its configured model, at its defaults, needs no line."""
    sharded = any(item["shard"] for item in found.get("serving", ()))

    def place(item: Mapping[str, Any]) -> str:
        return f" in shard {item['shard']}" if sharded else ""

    for item in found.get("serving", ()):
        if item["name"] != MAIN or item["params"] or found["challengers"]:
            name = "retiring, as it has left the configuration" if item["name"] == RETIRING else item["name"]
            say(f"Serving{place(item)}: {Design(item['model'], item['params'])}, {name}")
        if common := item.get("shared_model"):
            weight = f"the keys' own models have a mean weight of {common['own_weight']:.0%}"
            say(f"Shared model{place(item)}: {common['labels_learned']:,} labels; {weight}")
        if "experts" in item:
            weights = (f"{name} {weight:.2f}" for name, weight in item["experts"].items())
            say(f"Weights of the experts{place(item)}: {', '.join(weights)}")
        if item.get("importance"):
            shares = (
                f"{name} {share:.0%}" for name, share in islice(item["importance"].items(), _FEATURES_SHOWN)
            )
            say(f"Most important features{place(item)}: {', '.join(shares)}")
    for item in found.get("challengers", ()):
        design = Design(item["model"], item["params"])
        artifact = f" with artifact {item['artifact']}" if item["artifact"] else ""
        learned = f"after {item['labels_learned']:,} labels"
        say(f"Challenger {item['name']}{place(item)}: {design}{artifact}, {learned}")
        _print_trial("Beside the serving model", item)
        if item["takes_over"]:
            say(f"  It takes over once it is no worse{_recently(item)}")
        if item["keys_not_ready"] and item["labels"]:
            say(f"  Keys of which it has learned too little to take over: {item['keys_not_ready']:,}")
    for item in found.get("artifacts", ()):
        what = "your model" if item["kind"] == "own" else "artifact"
        say(f"{item['role'].capitalize()}{place(item)}: {what} {item['name']} ({item['method']})")
        _print_trial("In shadow", item)


def _print_trial(title: str, item: Mapping[str, Any]) -> None:
    if item.get("labels"):
        verdict = "significantly better" if item["significant"] else "not shown to be better"
        if not item["significant"] and item["evidence"] >= EVIDENCE_NEEDED:
            verdict = "a lower loss, but "
            if item.get("judged_by"):
                verdict += f"large misses leave its {item['judged_by'].upper()} no lower"
            else:
                verdict += (
                    "it is held back" if item["finds_too_few"] else f"under {LEAST_RARE_LABELS} rare labels"
                )
        evidence = f"evidence {item['evidence']:.3g} of {EVIDENCE_NEEDED}"
        say(f"  {title}: {_scores(item, '')}; {verdict} ({evidence})")
        if item["rare_labels"]:
            found = f"{item['found']:,} against {item['rival_found']:,}"
            too_few = ". It flags too little to take over by itself" * item["finds_too_few"]
            say(f"  Of {item['rare_labels']:,} labels outside the commonest class, it found {found}{too_few}")


def _recently(item: Mapping[str, Any]) -> str:
    text = f"; lately {_scores(item, 'recent_')}" if item["recent_labels"] else ""
    if "mae" in item:
        text += f". That takes {LEAST_RECENT_LABELS:,} recent labels" * (
            item["recent_labels"] < LEAST_RECENT_LABELS
        )
    elif item["recent_labels"] < LEAST_RECENT_LABELS or item["recent_rare_labels"] < LEAST_RARE_LABELS:
        text += f". That takes {LEAST_RECENT_LABELS:,} recent labels, "
        text += f"{LEAST_RARE_LABELS} of them outside the commonest class"
    return text


def _scores(item: Mapping[str, Any], prefix: str) -> str:
    if "mae" in item:
        titles = {"relative_loss": "loss over a constant's"} if prefix else {"mae": "MAE", "rmse": "RMSE"}
        pairs = (
            f"{title} {quantity(item[prefix + name])} against {quantity(item[f'{prefix}rival_{name}'])}"
            for name, title in titles.items()
        )
        return f"{', '.join(pairs)} on {item[f'{prefix}labels']:,} labels"
    accuracy, rival = percent(item[f"{prefix}accuracy"]), percent(item[f"{prefix}rival_accuracy"])
    loss = f"log loss {decimal(item[f'{prefix}log_loss'])} against {decimal(item[f'{prefix}rival_log_loss'])}"
    return f"{loss}, accuracy {accuracy} against {rival} on {item[f'{prefix}labels']:,} labels"
