"""`thalweg check`: says where a cluster and a configuration do not fit."""

from collections import Counter

from thalweg.cli import options
from thalweg.cli.terminal import print_json, say
from thalweg.schemas.config.file import load_config
from thalweg.workers.errors import UsageError


def check(config_file: options.ConfigFile, as_json: options.Json = False) -> None:
    """Check connection, rights, topics, snapshots and the inputs' latest records. It changes nothing."""
    config = load_config(config_file)
    from thalweg.workers.kafka.remote.check import check_cluster

    findings = check_cluster(config)
    counts = Counter(finding.level for finding in findings)
    totals = f"errors: {counts['error']}, warnings: {counts['warning']}"
    if as_json:
        print_json({"passed": not counts["error"], "findings": [finding._asdict() for finding in findings]})
    else:
        for finding in findings:
            say(f"{finding.level} ({finding.check.replace('_', ' ')}): {finding.problem}.")
            say(f"    {finding.remedy}")
    if counts["error"]:
        raise UsageError(f"the check failed ({totals}). The first: {findings[0].problem}")
    if not as_json:
        say(f"The check passed ({totals}).")
