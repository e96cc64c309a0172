"""Most of a start of `thalweg`, done once in the process that the tests' commands are forked from."""

import gc

import tests.support.toy_regressor  # noqa: F401 (it registers itself)
import thalweg.cli.commands.replay_request
import thalweg.cli.main
import thalweg.workers.kafka.remote.models
import thalweg.workers.kafka.worker  # noqa: F401
from thalweg.workers.engine.kinds import prepare_kernels
from thalweg.workers.kafka.driver import record_batches

prepare_kernels()
record_batches.compile_kernels()
gc.freeze()  # A collection in a child would copy every page.
