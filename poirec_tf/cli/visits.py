"""Detect visits in GPS traces, and write them as check-ins."""

import argparse
from pathlib import Path

from poirec_tf.cli import options as cli
from poirec_tf.errors import PoirecError
from poirec_tf.utils.logging import log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags of `poirec visits`."""
    parser.add_argument("--output", type=Path, required=True, metavar="FILE", help=".csv, .csv.gz, .parquet or .jsonl")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="such as min_seconds=600; may be repeated"
    )
    parser.add_argument("--export-dir", type=Path, metavar="DIR", help="match stays through this model's `locate`")
    parser.add_argument(
        "--history", nargs="+", metavar="FILE", help="the users' own check-ins, which personalize the model's prior"
    )
    cli.add_data_flags(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Read `--data` as traces, match their stays to `--places` or the model's places, and write the visits."""
    from poirec_tf.config import parse_assignments, validate_settings
    from poirec_tf.data.traces.api import detect_visits
    from poirec_tf.data.traces.stays import StaySettings
    from poirec_tf.reporting.writers import create_writer

    if arguments.history and not arguments.export_dir:
        raise PoirecError("--history needs --export-dir, since only a model's prior depends on it.")
    write_chunks = create_writer(arguments.output, [*arguments.data, *(arguments.history or ()), arguments.places])
    settings = validate_settings(StaySettings, parse_assignments(arguments.set))
    options = cli.collect_read_options(arguments)
    if arguments.export_dir:
        from poirec_tf.recommender import Recommender  # Imports TensorFlow.

        model = Recommender.load(arguments.export_dir)
        visits = model.detect_visits(
            arguments.data, arguments.places, history=arguments.history, settings=settings, **options
        )
    else:
        visits = detect_visits(arguments.data, arguments.places, settings=settings, **options)
    write_chunks([visits])
    log.info(f"Wrote {len(visits):,} visits to {arguments.output}.")
