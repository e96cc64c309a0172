"""`thalweg demo` and its flags."""

import signal
from importlib import import_module
from typing import Annotated, Literal

from typer import Option

from thalweg.cli import options
from thalweg.cli.terminal import print_json, say


def demo(
    show: Annotated[
        Literal["tree", "ufodt", "budget"],
        Option(
            help="A tree on real data with late labels, UFODT buying checks on simulated payments, "
            "or a bandit on simulated advertisements."
        ),
    ] = "tree",
    brokers: Annotated[str | None, Option(metavar="B", help="Use this Kafka, not the embedded one.")] = None,
    as_json: options.Json = False,
) -> None:
    """Run a pipeline in a real worker, and show its results live."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the worker is stopped too
    # Each module has a function `demo(brokers, say)`, and is imported only when shown.
    module = import_module(f"thalweg.cli.demo.{show}")
    result = module.demo(brokers, (lambda line: None) if as_json else say)
    if as_json:
        print_json(result)
