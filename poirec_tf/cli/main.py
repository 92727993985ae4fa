"""The `poirec` command: argument parsing, process setup and exit statuses.

Each subcommand is a module of this package with `add_arguments(parser)` and `run_command(arguments)`. Those modules
import pandas and TensorFlow only inside `run_command`, so that `--help` is instant.
"""

import argparse
import atexit
import gc
import importlib
import io
import logging
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from poirec_tf import __version__
from poirec_tf.errors import PoirecError
from poirec_tf.utils.concurrency import CPU_COUNT
from poirec_tf.utils.logging import log, sanitize_text
from poirec_tf.utils.urls import redact_password

COMMANDS = (
    "train",
    "inspect",
    "evaluate",
    "recommend",
    "suggest",
    "similar",
    "plan",
    "audience",
    "locate",
    "serve",
    "visits",
    "ingest",
    "experiment",
    "update",
    "versions",
    "tune",
    "benchmark",
    "simulate",
)
USER_ERROR_STATUS = 2
INTERRUPTED_STATUS = 130
# Flags whose value is a list of coordinates, and so may start with a minus sign.
COORDINATE_FLAGS = ("--near", "--bbox")


class _RedactingParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Exit with `message`, which may quote a database URL, without its password."""
        super().error(redact_password(message))


def build_parser() -> argparse.ArgumentParser:
    """Build the parser of `poirec`, with one subparser for each of `COMMANDS`."""
    parser = _RedactingParser(prog="poirec", description="Next-place recommendation from check-ins.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND", help="each takes --help")
    for name in COMMANDS:
        module = importlib.import_module(f"poirec_tf.cli.{name}")
        subparser = subparsers.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(subparser)
        subparser.set_defaults(run_command=module.run_command, subparser=subparser)
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command in `argv`, by default the process's arguments.

    Raises:
      SystemExit: With status 2 and a message on standard error, if the arguments, data or settings are invalid.
    """
    _limit_threads()  # Building the parser imports NumPy.
    tokens = _join_negative_coordinates(sys.argv[1:] if argv is None else argv)
    arguments, unrecognized = build_parser().parse_known_args(tokens)
    if unrecognized:  # Reported by the subparser, so that the usage shown is the subcommand's.
        arguments.subparser.error(f"unrecognized arguments: {' '.join(unrecognized)}")
    execute_command(arguments.subparser, arguments.run_command, arguments)


def execute_command(
    parser: argparse.ArgumentParser, command: Callable[[argparse.Namespace], None], arguments: argparse.Namespace
) -> None:
    """Set up the process and call `command`. A user's error exits through `parser`, with status 2."""
    _configure_output()
    _configure_runtime()
    try:
        command(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has exited. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (PoirecError, OSError) as error:
        parser.exit(USER_ERROR_STATUS, f"{parser.prog}: error: {sanitize_text(str(error))}\n")
    except KeyboardInterrupt:
        print("\nStopped.", file=sys.stderr, flush=True)
        # Cleanup has run by now, and TensorFlow's threads may abort a normal exit.
        os._exit(INTERRUPTED_STATUS)


def _join_negative_coordinates(tokens: Sequence[str]) -> list[str]:
    """Rewrite `--near -33.9,151.2` as `--near=-33.9,151.2`, since argparse would take the value for a flag."""
    joined: list[str] = []
    for token in tokens:
        if joined and joined[-1] in COORDINATE_FLAGS and re.match(r"-[\d.]", token):
            joined[-1] += f"={token}"
        else:
            joined.append(token)
    return joined


def _configure_output() -> None:
    log.handlers = [logging.StreamHandler()]
    log.propagate = False
    log.setLevel(logging.INFO)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")


def _limit_threads() -> None:
    """Call this before NumPy or TensorFlow is imported."""
    # The ops are small, so running several in parallel is faster than splitting each over every core.
    for name in ("TF_NUM_INTRAOP_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(name, str(max(CPU_COUNT // 2, 1)))


def _configure_runtime() -> None:
    _limit_threads()
    # Importing TensorFlow and tracing create millions of long-lived objects, which make each collection slow.
    gc.set_threshold(100_000)
    # Skip the collection at exit, which takes most of a second.
    atexit.register(gc.freeze)
    # Find `--model module:Class` in the working directory, as `python -m` does.
    sys.path.append(str(Path.cwd()))
