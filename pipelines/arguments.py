"""The command line that the evaluations of an export share."""

import argparse

from poirec_tf.cli import options as cli


def build_evaluation_parser(module_name: str, summary: str | None) -> argparse.ArgumentParser:
    """Build the parser of `python -m pipelines.MODULE_NAME`, with flags for the export, the data and its part."""
    parser = argparse.ArgumentParser(
        prog=f"python -m pipelines.{module_name}",
        description=f"{summary} The export must have been trained on the train rows only.",
        allow_abbrev=False,
    )
    cli.add_export_flag(parser)
    parser.add_argument("--on", choices=["valid", "test"], default="test")
    cli.add_data_flags(parser)
    return parser
