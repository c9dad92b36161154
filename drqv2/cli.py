"""The commands. Each imports what it needs when it runs, so that `--help` is quick and needs no GL."""

import argparse
import os
import signal
import sys
from collections.abc import Callable, Sequence
from functools import wraps

from drqv2.errors import Stopped, UserError
from drqv2.loggers.console import logging_to_console
from drqv2.resources.allocator import restart_with_steady_heap

_TRAIN_HELP = """\
examples:
  %(prog)s task=walker_walk                 the paper's run
  %(prog)s preset=quick                     learns on two CPU cores (other presets: smoke, debug)
  %(prog)s task=humanoid_run dry_run=true   print the memory plan and stop
  %(prog)s resume=RUN_DIR                   go on with a stopped run
  %(prog)s -m task=cheetah_run seed=1,2,3   a sweep; add hydra/launcher=local or slurm

tasks: {tasks}
Any other suite or manipulation task runs by name too. Hydra's --cfg and --info work as usual.

settings:
{settings}"""

Command = Callable[[list[str]], int | None]


def _command(function: Command) -> Callable[..., None]:
    """Failures that are not bugs end in one line and a non-zero exit. Bugs keep their traceback."""

    @wraps(function)
    def run(argv: Sequence[str] | None = None) -> None:
        # torch's idle threads spin for long by default, which starves whatever shares their cores.
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
        try:
            with logging_to_console():
                code = function(list(sys.argv[1:] if argv is None else argv))
        except BrokenPipeError:  # as in `drqv2-status | head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            code = 128 + signal.SIGPIPE
        except (UserError, OSError) as error:
            print(f"error: {' '.join(str(error).splitlines())}", file=sys.stderr)
            code = 1
        except Stopped as stop:
            print(stop, file=sys.stderr)
            code = 128 + stop.signal
        except KeyboardInterrupt:
            code = 128 + signal.SIGINT
        sys.exit(code or 0)

    return run


def _asks_for_sweep(override: str) -> bool:
    return override.upper() == "HYDRA.MODE=MULTIRUN" or override.startswith(("sweep=", "hydra/launcher="))


@_command
def train(argv: list[str]) -> int:
    from drqv2.config import CONFIG_DIR, compose_run, normalize_overrides
    from drqv2.envs import PAPER_TASKS

    settings = (CONFIG_DIR / "config.yaml").read_text().partition("\n\n")[2].rpartition("\nhydra:")[0]
    parser = argparse.ArgumentParser(
        description="Train DrQ-v2 on DeepMind Control from pixels.",
        epilog=_TRAIN_HELP.format(tasks=", ".join(PAPER_TASKS), settings=settings.replace("%", "%%")),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument(
        "-m", "--multirun", action="store_true", help="run a job for each combination of values"
    )
    parser.add_argument("-cd", "--config-dir", help="a folder with configs and code of your own")
    parser.add_argument("-cn", "--config-name", default="config", help="the config to start from")
    for option in ("--cfg", "-c", "--package", "-p", "--info", "-i"):
        parser.add_argument(option, nargs="?", const="", dest=option, help=argparse.SUPPRESS)
    parser.add_argument("--resolve", action="store_true", dest="--resolve", help=argparse.SUPPRESS)
    arguments = parser.parse_intermixed_args(argv)
    overrides = normalize_overrides(arguments.overrides, arguments.config_dir)
    flags = [
        part
        for option, value in vars(arguments).items()
        if option.startswith("-") and value not in (None, False)
        for part in (option, value)
        if part and part is not True
    ]

    if flags:
        from drqv2.config.composition import run_hydra

        run_hydra(lambda _: None, [*overrides, *flags], arguments.config_dir, arguments.config_name)
        return 0
    if arguments.multirun or any(_asks_for_sweep(override) for override in overrides):
        from drqv2.sweeps.launch import launch_sweep

        return launch_sweep(overrides, arguments.config_dir, arguments.config_name)

    if argv == sys.argv[1:]:  # the command itself, not a call from other code
        restart_with_steady_heap()
    values, folder, new_folder = compose_run(overrides, arguments.config_dir, arguments.config_name)
    from drqv2.api.run import train as train_run

    train_run(values, folder, overrides, new_folder=new_folder)
    return 0


@_command
def evaluate(argv: list[str]) -> None:
    from drqv2.api.evaluation import main

    main(argv)


@_command
def export(argv: list[str]) -> None:
    from drqv2.api.export import main

    main(argv)


@_command
def status(argv: list[str]) -> int:
    from drqv2.sweeps.status import main

    return main(argv)


@_command
def report(argv: list[str]) -> int:
    from drqv2.analysis.command import main

    return main(argv)
