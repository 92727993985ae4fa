"""Serve an export over TF Serving's REST API, and with --store the app API and the console too."""

import argparse
import os
import secrets
from pathlib import Path

from poirec_tf.cli.options import add_export_flag
from poirec_tf.errors import PoirecError
from poirec_tf.utils.logging import log

DEMO_DIRECTORY = Path("poirec-demo")
# Every route checks the key and none limits attempts, so its length is the defence against guessing.
MIN_KEY_LENGTH = 16
_LOOPBACK_HOSTS = ("127.0.0.1", "::1", "localhost")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags of `poirec serve`."""
    add_export_flag(parser)
    parser.add_argument("--name", help="the model's name in URLs (default: the export directory's name)")
    parser.add_argument(
        "--host", default="127.0.0.1", help="default: %(default)s. Without --store there is no authentication"
    )
    parser.add_argument("--port", type=int, default=8501, help="default: %(default)s; 0 selects a free one")
    data_source = parser.add_mutually_exclusive_group()
    data_source.add_argument(
        "--store", metavar="URL", help="adds the app API, with the key POIREC_API_KEY; such as sqlite:///app.db"
    )
    data_source.add_argument(
        "--demo",
        action="store_true",
        help=f"simulates a city and trains on it in {DEMO_DIRECTORY}/, and prints a link to its console",
    )
    parser.add_argument("--tf-serving", metavar="URL", help="queries this TF Serving, and loads no model itself")
    parser.add_argument(
        "--update-every",
        type=float,
        default=30,
        metavar="SECONDS",
        help="the shortest pause between updates (default: %(default)s); 0 never updates",
    )
    parser.add_argument(
        "--workers", type=int, default=1, metavar="N", help="the number of server processes (default: %(default)s)"
    )
    parser.add_argument("--experiment", type=Path, metavar="FILE", help="a YAML file of variants to assign users to")
    parser.add_argument(
        "--tile-url", metavar="TEMPLATE", help="street tiles for the console's maps: https://HOST/{z}/{x}/{y}.png"
    )
    parser.add_argument(
        "--log-level",
        type=str.lower,
        choices=("debug", "info", "warning", "error"),
        default="info",
        help="default: %(default)s; debug adds a line for each request",
    )


def run_command(arguments: argparse.Namespace) -> None:
    """Serve until SIGTERM or SIGINT."""
    configured_key = os.environ.get("POIREC_API_KEY", "").strip()
    _validate_arguments(arguments, configured_key)

    from poirec_tf.server.console.rendering import parse_tile_origin
    from poirec_tf.server.demo import prepare_demo
    from poirec_tf.server.experiment import load_experiment
    from poirec_tf.server.launcher import ServerSettings, launch_server

    if arguments.tile_url:
        parse_tile_origin(arguments.tile_url)
    experiment = load_experiment(arguments.experiment) if arguments.experiment else None
    store_url = arguments.store
    export_directory = arguments.export_dir
    api_key = configured_key
    if arguments.demo:
        store_url = str(DEMO_DIRECTORY / "city.db")
        export_directory = DEMO_DIRECTORY / "fusion"
        api_key = configured_key or secrets.token_urlsafe(24)
        prepare_demo(Path(store_url), export_directory)

    def print_demo_link(base_url: str) -> None:
        if arguments.demo:
            # A configured key may protect real data elsewhere, so only a generated one is printed.
            fragment = "" if configured_key else f"#key={api_key}"
            print(f"\nOpen the console: {base_url}/{fragment}\n", flush=True)

    settings = ServerSettings(
        export_directory=export_directory,
        model_name=arguments.name or _get_model_name(export_directory),
        host=arguments.host,
        port=arguments.port,
        log_level=arguments.log_level,
        worker_count=arguments.workers,
        update_interval_seconds=arguments.update_every,
        store_url=store_url,
        api_key=api_key,
        tf_serving_url=arguments.tf_serving,
        tile_url=arguments.tile_url,
        experiment=experiment,
    )
    launch_server(settings, print_demo_link)


def _validate_arguments(arguments: argparse.Namespace, api_key: str) -> None:
    if arguments.store and not api_key:
        raise PoirecError("A store holds personal data, so it needs a key. Set POIREC_API_KEY to a long random string.")
    if api_key and (arguments.store or arguments.demo):
        _validate_key_length(api_key, arguments.host)
    if arguments.tf_serving and not arguments.store:
        raise PoirecError("--tf-serving is for the app API. Give --store too.")
    for flag, value in (("--experiment", arguments.experiment), ("--tile-url", arguments.tile_url)):
        if value and not (arguments.store or arguments.demo):
            raise PoirecError(f"{flag} is for the app API and the console. Give --store too.")
    if arguments.demo and arguments.export_dir != arguments.subparser.get_default("export_dir"):
        raise PoirecError(f"--demo keeps its model in {DEMO_DIRECTORY}/, so it takes no --export-dir.")
    if not 0 <= arguments.port < 2**16:
        raise PoirecError(f"--port must be from 0 to 65535; got {arguments.port}.")
    if arguments.workers < 1:
        raise PoirecError(f"--workers must be at least 1; got {arguments.workers}.")


def _validate_key_length(api_key: str, host: str) -> None:
    """Reject a short key on a network interface, and warn of one on loopback."""
    if len(api_key) >= MIN_KEY_LENGTH:
        return
    advice = "Generate one with `openssl rand -hex 32`."
    if host not in _LOOPBACK_HOSTS:
        raise PoirecError(f"With --host {host}, POIREC_API_KEY needs at least {MIN_KEY_LENGTH} characters. {advice}")
    log.warning(f"POIREC_API_KEY has fewer than {MIN_KEY_LENGTH} characters, and can be guessed. {advice}")


def _get_model_name(export_directory: Path) -> str:
    directory = export_directory.resolve()
    is_single_version = (directory / "saved_model.pb").exists()
    return (directory.parent if is_single_version else directory).name
