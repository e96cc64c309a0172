"""Finds the workers of a group whose configurations do not go together."""

import zlib
from collections.abc import Collection, Mapping

import msgspec

from thalweg.schemas.config.pipelines import Config, engine_settings


class Claim(msgspec.Struct):
    """One pipeline of a worker's configuration. Its journal tells it from any other."""

    name: str
    journal: str
    inputs: list[str]
    settings: dict[str, int]  # a checksum of each that affects the outputs


class Verdict(msgspec.Struct):
    refusal: str | None = None
    disagreement: str | None = None


def claim_of(config: Config, name: str, inputs: list[str]) -> Claim:
    pipeline = config.pipelines[name]
    settings = msgspec.structs.asdict(engine_settings(pipeline))
    settings |= {"quarantine": sorted(pipeline.quarantine), "topics": config.topics(name)}
    sums = {key: zlib.crc32(msgspec.json.encode(value, order="sorted")) for key, value in settings.items()}
    return Claim(name, config.topics(name).journal, inputs, sums)


def judge(claims: Mapping[str, list[Claim]], incumbents: Collection[str]) -> dict[str, Verdict]:
    """A group has one offset for a topic, so only one pipeline of it can read each. Incumbents go first."""
    verdicts = {member: Verdict() for member in claims}
    readers: dict[str, Claim] = {}
    admitted = []
    for member in sorted(claims, key=lambda member: (member not in incumbents, member)):
        wanted = {topic: claim for claim in claims[member] for topic in claim.inputs}
        for topic, claim in wanted.items():
            if (other := readers.get(topic, claim)).journal != claim.journal:
                verdicts[member].refusal = (
                    f"pipeline {other.name} reads topic {topic} in this group, so {claim.name} cannot. "
                    "Put both pipelines in one configuration, or set another group in [kafka]"
                )
        if verdicts[member].refusal is None:
            readers |= wanted
            admitted += [(member, claim) for claim in claims[member]]
    versions: dict[str, list[Claim]] = {}
    for _, claim in admitted:
        versions.setdefault(claim.journal, []).append(claim)
    for member, claim in admitted:
        others = (other.settings.items() ^ claim.settings.items() for other in versions[claim.journal])
        if differing := sorted({name for items in others for name, _ in items}):
            verdicts[member].disagreement = (
                f"another worker has other settings for {claim.name} ({', '.join(differing)}), and a "
                "rebalance may switch between them: give all workers the same configuration"
            )
    return verdicts
