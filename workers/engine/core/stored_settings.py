"""The settings that were in force, as the journal and the snapshots keep them.

A record spells out every setting, so it means the same when a default has changed. A setting that is new, or
a parameter of a learner whose default changes, needs a migration that gives older records their old meaning.
"""

from collections.abc import Callable
from datetime import datetime
from typing import Any

import msgspec

from thalweg.models.core.state import Migrations, StateError, migrate
from thalweg.schemas.config.settings import EngineSettings

StoredSettings = dict[str, Any]

_FORMAT = 5


def _add_settings_of_format_2(old: StoredSettings) -> StoredSettings:
    new: StoredSettings = {"params": {}, "challengers": {}, "task": "classification", "segments": []}
    new |= {"entities": [], "derived": {}, "max_entity_megabytes": 1000}
    new |= dict.fromkeys(("label_settle", "positive_label", "decision"))
    # Only where the rules differ, so that other pipelines keep their model_version at the upgrade.
    new["first_rules"] = old.get("default_label") is not None or old.get("auto_promote", False)
    return old | new | {"acquisition": old.get("acquisition", {}) | {"n_thresholds": 9}}


def _admit_every_feature(old: StoredSettings) -> StoredSettings:
    return old | {"min_feature_rows": 1}


def _keep_published_policy(old: StoredSettings) -> StoredSettings:
    spends = old.get("model") in ("omega-ucb", "omega-star-ucb")
    return old | {"spending": old.get("spending", {}) | {"policy": "published"}} if spends else old


def _keep_policy_and_alarms(old: StoredSettings) -> StoredSettings:
    return _keep_published_policy(old) | {"bare_alarms": True}


def _keep_way_of_buying(old: StoredSettings) -> StoredSettings:
    acquisition = dict(old.get("acquisition", {}))
    if acquisition.get("confidence") == 0.95:  # It was the default, and is still what no value means.
        acquisition["confidence"] = None
    if old.get("model") != "ufodt":
        return {"policy": None, "acquisition": acquisition}
    return {"policy": old.get("policy", "ec2"), "acquisition": acquisition | {"pause_after": None}}


def _add_settings_of_format_5(old: StoredSettings) -> StoredSettings:
    return old | _keep_way_of_buying(old) | {"labelling": None, "strict_values": True}


_MIGRATIONS: Migrations = {
    1: _add_settings_of_format_2,
    2: _admit_every_feature,
    3: _keep_policy_and_alarms,
    4: _add_settings_of_format_5,
}

# What the migrations hold back and an upgrade then brings, with the old settings that it is brought to.
# None of it changes a model, so model_version stays.
_BROUGHT_BY_UPGRADES: dict[str, Callable[[EngineSettings], bool]] = {
    "min_feature_rows": lambda old: True,
    "bare_alarms": lambda old: True,
    "strict_values": lambda old: True,
    "acquisition.pause_after": lambda old: old.strict_values and old.acquisition.pause_after is None,
}


def as_upgraded(old: EngineSettings, new: EngineSettings) -> EngineSettings:
    """Return `old`, with only that of `new` which an upgrade brings."""
    upgraded = old
    for path, is_brought_to in _BROUGHT_BY_UPGRADES.items():
        if is_brought_to(old):
            upgraded = _with_setting(upgraded, new, *path.split("."))
    return upgraded


def _with_setting(section: Any, source: Any, name: str, *inner: str) -> Any:
    value = getattr(source, name)
    if inner:
        value = _with_setting(getattr(section, name), value, *inner)
    return msgspec.structs.replace(section, **{name: value})


def store_settings(settings: EngineSettings) -> StoredSettings:
    return {"format": _FORMAT, **msgspec.to_builtins(settings, builtin_types=(datetime,))}


def load_settings(stored: StoredSettings) -> EngineSettings:
    fields = {name: value for name, value in stored.items() if name != "format"}
    try:
        fields = migrate(fields, "record of settings", stored.get("format", 1), _FORMAT, _MIGRATIONS)
        return msgspec.convert(fields, EngineSettings)
    except (msgspec.ValidationError, TypeError) as error:
        raise StateError(f"the saved settings are damaged: {error}") from None
