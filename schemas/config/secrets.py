"""Secrets, which a configuration names but never holds.

A section offers a secret as two settings, such as `password_env` and `password_file`. No message repeats
their values, since a secret is easily typed there by mistake.
"""

import os
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from thalweg.schemas.section import Section

AnySection = TypeVar("AnySection", bound=Section)

_MAX_BYTES = 16_384


class SecretError(ValueError):
    """A secret cannot be read. The message gives the setting and a remedy."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(f"{problem}. {remedy}")
        self.problem, self.remedy = problem, remedy


def names_secret(section: Section, name: str) -> bool:
    """Say whether `NAME_env` or `NAME_file` is set, and refuse both at once."""
    given = [getattr(section, f"{name}_{source}") is not None for source in ("env", "file")]
    if all(given):
        raise ValueError(f"{name}_env and {name}_file are both set: keep one")
    return any(given)


def read_secret(section: Section, name: str, place: str) -> str | None:
    """Return the secret that `NAME_env` or `NAME_file` names. `place` is the section's heading."""
    variable, file = getattr(section, f"{name}_env"), getattr(section, f"{name}_file")
    if variable is not None:
        origin = f"the environment variable that {place}.{name}_env names"
        if variable not in os.environ:
            raise SecretError(f"{origin} is not set", "Export it, and give its name alone, without $")
        data = os.fsencode(os.environ[variable])
    elif file is not None:
        origin = f"the file that {place}.{name}_file names"
        try:
            with Path(file).open("rb") as opened:
                data = opened.read(_MAX_BYTES + 1)
        except OSError as error:
            raise SecretError(
                f"cannot read {origin}: {error.strerror}", "Correct the path or its rights"
            ) from None
    else:
        return None
    secret = data.decode("utf-8-sig", "replace").rstrip("\r\n")
    if not secret:
        raise SecretError(f"{origin} is empty", "Put the secret there")
    if len(data) > _MAX_BYTES or not set(secret).isdisjoint("\0\r\n\ufffd"):
        raise SecretError(
            f"{origin} is not one line of UTF-8 text of up to 16 kB", "Put the secret alone there"
        )
    return secret


def with_files_in(folder: Path, section: AnySection) -> AnySection:
    """Start the relative paths of all `*_file` settings at `folder`, in inner sections too."""
    changes: dict[str, Any] = {}
    for name, value in msgspec.structs.asdict(section).items():
        if isinstance(value, Section):
            changes[name] = with_files_in(folder, value)
        elif name.endswith("_file") and value is not None:
            changes[name] = str(folder / value)
    return msgspec.structs.replace(section, **changes)
