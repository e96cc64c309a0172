"""The flags of `thalweg produce`."""

from typing import Annotated

from typer import Exit, Option

from thalweg.cli import options
from thalweg.cli.terminal import INTERRUPTED_STATUS, print_json, reporting, say, warn
from thalweg.workers.errors import UsageError
from thalweg.workers.replay.label_delay import read_label_delay
from thalweg.workers.tables import Table, TableOptions


@options.file_flags()
def produce(
    file: options.File,
    config_file: options.ConfigFile,
    pipeline: options.Pipeline = None,
    label_delay: options.LabelDelay = "0",
    entities: options.Entities = None,
    segments: options.Segments = None,
    positive: options.Positive = None,
    rate: Annotated[
        float | None, Option(min=0.001, metavar="R", help="Send at most R rows a second.")
    ] = None,
    id_prefix: Annotated[
        str, Option(metavar="P", help="Put P before each id. A worker ignores ids that it has just seen.")
    ] = "",
    no_labels: Annotated[
        bool, Option("--no-labels", help="Send the rows alone, for a pipeline that asks for its labels.")
    ] = False,
    as_json: options.Json = False,
    *,
    reading: TableOptions,
) -> None:
    """Send a table as feature and label events. Ids are row numbers from 0, unless the table has its own."""
    from thalweg.workers.kafka.remote.producing import send_table

    if len(id_prefix) > 1000 or not id_prefix.isprintable():
        raise UsageError("--id-prefix must be printable text of at most 1,000 characters")
    config, name = options.load_pipeline(config_file, pipeline)
    rows_late, reading = read_label_delay(label_delay, reading)
    if segments or positive:  # They are taken so that one list of flags serves for replay too.
        warn("a worker scores by the configuration's segments and positive_label, not by these flags")
    if set(entities or ()).difference(config.pipelines[name].entities):
        warn("a worker derives features for the configuration's entities, not for those of --entity")
    with Table(file, reading, config.pipelines[name]) as table, reporting("Sending") as reporter:
        if config.pipelines[name].task == "regression":
            table.expect_quantities()
        if config.pipelines[name].model == "none":
            table.expect_no_labels()
        warn(*table.warnings)
        told = len(table.warnings)
        result = send_table(table, config, name, rows_late, rate, id_prefix, reporter, not no_labels)
    warn(*table.warnings[told:])
    if as_json:
        print_json(result)
    else:
        say(f"Sent {result['rows']:,} rows and {result['labels']:,} labels; {result['rejected']:,} rejected.")
    if result["interrupted"]:
        warn("interrupted: the rest of the table was not sent")
        raise Exit(INTERRUPTED_STATUS)
