"""The commands. Each imports what it needs when it runs, so that `--help` is quick and needs no GL."""

import argparse
import os
import signal
import sys
import textwrap
from collections.abc import Callable, Sequence
from functools import wraps
from importlib import import_module

from drqv2.errors import Stopped, UserError
from drqv2.loggers.console import logging_to_console
from drqv2.runs.origin import code_origin, package_versions

_TRAIN_HELP = """\
examples:
  %(prog)s task=walker_walk                 the paper's run
  %(prog)s preset=quick                     learns on two CPU cores (other presets: smoke, debug)
  %(prog)s task=humanoid_run dry_run=true   print the memory plan and stop
  %(prog)s resume=RUN_DIR                   go on with a stopped run
  %(prog)s -m task=cheetah_run seed=1,2,3   a sweep; add hydra/launcher=local or slurm

tasks: {tasks}
Any other suite or manipulation task runs by name too. --hydra-help lists Hydra's flags and keys.

settings:
{settings}"""

_HYDRA_HELP = """\
These parts of Hydra work as they do under @hydra.main:
  flags  --cfg, --package, --resolve, --run, --multirun, --config-dir, --config-name
  keys   {keys}, and the interpolation ${{hydra:KEY}}
  groups hydra/launcher=local, slurm, submitit_local or submitit_slurm
Any other is refused, with the way to do the same here. --cfg hydra prints them all."""
_REFUSED_FLAGS = {
    ("--config-path", "-cp"): "--config-dir adds a folder that is searched before the packaged configs",
    ("--shell-completion", "-sc"): "--help lists the settings",
    ("--info", "-i"): "--cfg hydra lists the folders searched and the files chosen, under runtime",
    ("--experimental-rerun",): "resume=RUN_DIR goes on with a run",
}

Command = Callable[[list[str]], int | None]


def _command(function: Command) -> Callable[..., None]:
    """Failures that are not bugs end in one line and a non-zero exit. Bugs keep their traceback."""

    @wraps(function)
    def run(argv: Sequence[str] | None = None) -> None:
        # torch's idle threads spin for long by default, which starves whatever shares their cores.
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
        arguments = list(sys.argv[1:] if argv is None else argv)
        try:
            with logging_to_console():
                code = (_print_version if "--version" in arguments else function)(arguments)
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


def _print_version(_: list[str]) -> None:
    print(f"drqv2 {package_versions().get('drqv2', 'from source')} ({code_origin()['label']})")


def _train_parser() -> argparse.ArgumentParser:
    from drqv2.config import CONFIG_DIR
    from drqv2.envs import PAPER_TASKS

    settings = (CONFIG_DIR / "config.yaml").read_text().partition("\n\n")[2].rpartition("\nhydra:")[0]
    parser = argparse.ArgumentParser(
        description="Train DrQ-v2 on DeepMind Control from pixels.",
        epilog=_TRAIN_HELP.format(tasks=", ".join(PAPER_TASKS), settings=settings.replace("%", "%%")),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("-cd", "--config-dir", help="a folder with configs and code of your own")
    parser.add_argument("-cn", "--config-name", default="config", help="the config to start from")
    parser.add_argument("-p", "--package", help="with --cfg, print only this part")
    parser.add_argument("--resolve", action="store_true", help="with --cfg, resolve interpolations")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("-r", "--run", action="store_true", help="train one run (the default)")
    action.add_argument("-m", "--multirun", action="store_true", help="a job for each combination of values")
    action.add_argument("-c", "--cfg", choices=("job", "hydra", "all"), help="print the config and stop")
    action.add_argument("--hydra-help", action="store_true", help="list the parts of Hydra that work here")
    return parser


@_command
def train(argv: list[str]) -> int:
    for flags, instead in _REFUSED_FLAGS.items():
        if any(argument.partition("=")[0] in flags for argument in argv):
            raise UserError(f"{flags[0]} is not supported: {instead}")
    given = _train_parser().parse_intermixed_args(argv)
    if (given.resolve or given.package) and not given.cfg:
        raise UserError("--resolve and --package need --cfg job")

    from hydra.core.utils import env_override

    from drqv2.config import composition, normalize_overrides, unused
    from drqv2.sweeps.grid import asks_for_sweep

    config = normalize_overrides(given.overrides, given.config_dir), given.config_dir, given.config_name
    if given.hydra_help:
        keys = textwrap.fill(", ".join(unused.HYDRA_KEYS), 90, subsequent_indent=" " * 9)
        print(_HYDRA_HELP.format(keys=keys))
    elif given.cfg:
        loaded = composition.load(*config)
        print(composition.describe_config(loaded, given.cfg, given.package, given.resolve), end="")
    elif given.multirun or (not given.run and asks_for_sweep(*config)):
        from drqv2.sweeps.launch import launch_sweep

        return launch_sweep(*config)
    else:
        job = composition.compose_job(*config)
        with env_override(job.variables):
            from drqv2.api import run  # not drqv2.train, which would then load the logs' rows

            run.train(job.values, job.folder, job.overrides, new_folder=job.new_folder)
    return 0


def _main_of(module: str) -> Callable[..., None]:
    return _command(lambda argv: import_module(module).main(argv))


check = _main_of("drqv2.check.command")
evaluate = _main_of("drqv2.evaluation.command")
export = _main_of("drqv2.export.command")
report = _main_of("drqv2.analysis.command")
status = _main_of("drqv2.sweeps.status")
