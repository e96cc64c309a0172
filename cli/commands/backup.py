"""`thalweg backup` and `thalweg restore`."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from thalweg.cli import options
from thalweg.cli.output_file import check_destination, replacing
from thalweg.cli.terminal import print_json, say, warn
from thalweg.schemas.config.file import load_config
from thalweg.schemas.config.pipelines import Config
from thalweg.workers.errors import UsageError

Only = Annotated[str | None, Option(metavar="NAME", help="Only this pipeline. Default: all.")]


def backup(
    config_file: options.ConfigFile,
    out: Annotated[Path, Option(metavar="FILE", help="The file to write.", show_default=False)],
    pipeline: Only = None,
    as_json: options.Json = False,
) -> None:
    """Save the models, waiting rows, windows and ledgers to one file. The workers can go on running."""
    from thalweg.workers.kafka.backup.file import MAGIC
    from thalweg.workers.kafka.backup.taking import take_backup

    config = load_config(config_file)
    names = _chosen(config, pipeline)
    check_destination(out, "--out", MAGIC)
    with replacing(out) as file:
        file.write(take_backup(config, names, warn).to_bytes())
    size = out.stat().st_size
    if as_json:
        print_json({"pipelines": names, "bytes": size})
    else:
        say(f"Backed up {', '.join(names)}: {size:,} bytes in {out}")


def restore(
    file: Annotated[Path, Argument(metavar="FILE", help="What `thalweg backup` wrote.", show_default=False)],
    config_file: options.ConfigFile,
    pipeline: Only = None,
    as_json: options.Json = False,
) -> None:
    """Bring pipelines back from a backup, on this cluster or another. It overwrites none that is alive."""
    from thalweg.models.core.state import StateError
    from thalweg.workers.engine.core.partitions import iso_time
    from thalweg.workers.kafka.admin.cluster import Cluster
    from thalweg.workers.kafka.backup.file import Backup
    from thalweg.workers.kafka.backup.restoring import Restoration

    config = load_config(config_file)
    try:
        saved = Backup.from_bytes(file.read_bytes())
        sources = _match(_chosen(config, pipeline), saved.pipelines, file)
        jobs = {name: Restoration(config, name, saved.pipelines[source]) for name, source in sources.items()}
    except StateError as error:
        raise UsageError(f"{file}: {error}. Nothing was restored") from None
    cluster, taken_at = Cluster(config), iso_time(saved.taken_at)
    for job in jobs.values():
        job.inspect(cluster)
    results = []
    for name, job in jobs.items():
        is_exact, notes = job.write(cluster)
        results.append({"pipeline": name, "from_journal": is_exact, "notes": notes})
        if not as_json:
            since = (
                "repeat exactly what the journal has since"
                if is_exact
                else "read the inputs that came later, as far as its input topics hold any"
            )
            say(f"Restored {name} as of {taken_at}. Start the workers: they {since}.")
            for note in notes:
                say(f"    In {note}.")
    if as_json:
        print_json({"taken_at": taken_at, "pipelines": results})


def _chosen(config: Config, pipeline: str | None) -> list[str]:
    return list(config.pipelines) if pipeline is None else [options.choose_pipeline(config, pipeline)]


def _match(names: list[str], saved: Collection[str], file: Path) -> dict[str, str]:
    """Return, for each pipeline, its name in the backup. A single one may take a new name."""
    if len(names) == len(saved) == 1:
        return dict(zip(names, saved, strict=True))
    if lacking := [name for name in names if name not in saved]:
        raise UsageError(
            f"{file} has {', '.join(saved)}, but not {', '.join(lacking)}: choose one with --pipeline"
        )
    return {name: name for name in names}
