"""Train a model, evaluate it, and export it."""

import argparse
import shlex
import time
from pathlib import Path
from typing import TYPE_CHECKING

from poirec_tf.cli import options
from poirec_tf.models import get_short_name
from poirec_tf.utils.logging import log, sanitize_text

if TYPE_CHECKING:
    from poirec_tf.data.checkins import Checkins
    from poirec_tf.recommender import Recommender

SAMPLE_SIZE = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags of `poirec train`."""
    options.add_training_flags(parser)
    options.add_cluster_flag(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Train and release a model, then print its metrics, a sample list and the commands to try next."""
    start_time = time.perf_counter()
    with options.open_checkins(arguments) as checkins:
        read_end_time = time.perf_counter()
        config = options.read_config(arguments)

        from poirec_tf.recommender import Recommender
        from poirec_tf.reporting.terminal import format_training_summary
        from poirec_tf.training.distribution import find_cluster, is_non_training_task
        from poirec_tf.training.workflow import run_training
        from poirec_tf.training.workspace import compute_run_key
        from poirec_tf.utils.stopwatch import Stopwatch

        if is_non_training_task():
            log.info("TF_CONFIG gives this task no part in training, and the chief evaluates. It has nothing to do.")
            return
        model_name = get_short_name(config.name)
        export_dir = arguments.export_dir or Path("saved_models") / model_name
        run_dir = arguments.run_dir or Path("runs") / f"{model_name}-{compute_run_key(checkins, config)[:8]}"
        stopwatch = Stopwatch(
            {"read": round(read_end_time - start_time, 2), "import": round(time.perf_counter() - read_end_time, 2)}
        )
        trained = run_training(
            checkins,
            config,
            export_dir=export_dir,
            run_dir=run_dir,
            force=arguments.force,
            stopwatch=stopwatch,
        )
    if not find_cluster().is_chief:
        return
    # Only a simulated user is named: a real user's id and places must not reach a terminal or a job's log.
    is_simulated = not arguments.data and not arguments.places
    simulated_user = str(checkins.rows.user_id.iat[len(checkins.rows) // 2]) if is_simulated else None
    print(f"\n{format_training_summary(trained.metadata.metrics, sanitize_text(checkins.source))}")
    _print_sample(Recommender(trained.graph, trained.metadata, directory=trained.directory), checkins, simulated_user)
    print(f"\nExport  {trained.path}\nReport  {run_dir / 'report.html'}")
    _print_next_commands(arguments, checkins, export_dir, simulated_user)


def _print_sample(model: "Recommender", checkins: "Checkins", user: str | None) -> None:
    from poirec_tf.reporting.terminal import format_recommendations

    if user:
        print(f"\nA sample, for user {user}:")
        print(format_recommendations(model.recommend(checkins, SAMPLE_SIZE, users=user)))
    else:
        print("\nA sample, for someone new:")
        # Without check-ins, `recommend` ranks a catalogue's stations first.
        list_places = model.recommend if len(checkins.rows) else model.suggest
        print(format_recommendations(list_places(k=SAMPLE_SIZE)))


def _print_next_commands(
    arguments: argparse.Namespace, checkins: "Checkins", export_dir: Path, simulated_user: str | None
) -> None:
    commands = []
    if simulated_user:
        commands.append(["simulate", "--output", "city.csv"])
        request_flags = ["--data", "city.csv", f"--user={simulated_user}"]
    elif len(checkins.rows):
        request_flags = [*options.format_data_flags(arguments), "--user=ID"]
    else:
        request_flags = ["--near", "LAT,LON"]
    list_command = "recommend" if len(checkins.rows) else "suggest"
    commands.append([list_command, "--export-dir", str(export_dir), *request_flags])
    commands.append(["serve", "--export-dir", str(export_dir)])
    print("\nTry next:")
    for command in commands:
        print(sanitize_text("  " + shlex.join(["poirec", *command])))
