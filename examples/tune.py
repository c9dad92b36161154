"""Tune with Optuna, pruning poor trials. Start it in several shells at once, and they share the study.

python examples/tune.py --trials 20 preset=quick
"""

import argparse
from functools import partial
from pathlib import Path

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage

import drqv2
from drqv2.errors import DivergenceError


def objective(trial: optuna.Trial, overrides: list[str], folder: Path) -> float:
    def report(row: dict[str, float]) -> bool:
        trial.report(row["episode_reward"], step=int(row["frame"]))
        return trial.should_prune()

    result = drqv2.train(
        *overrides,
        f"lr={trial.suggest_float('lr', 3e-5, 1e-3, log=True)}",
        f"nstep={trial.suggest_int('nstep', 1, 5)}",
        run_dir=folder / f"trial{trial.number}",
        on_eval=report,
    )
    trial.set_user_attr("pss_mb", result.eval_rows[-1]["pss_mb"])
    if result.state == "interrupted":
        raise optuna.TrialPruned
    return result.eval_rows[-1]["episode_reward"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--trials", type=int, default=20, help="in this process")
    parser.add_argument("--folder", type=Path, default=Path("exp/tuning"))
    args = parser.parse_intermixed_args()

    args.folder.mkdir(parents=True, exist_ok=True)
    storage = JournalStorage(JournalFileBackend(str(args.folder / "study.log")))  # safe on a shared disk
    study = optuna.create_study(
        study_name="drqv2", storage=storage, direction="maximize", load_if_exists=True
    )
    run_trial = partial(objective, overrides=args.overrides, folder=args.folder)
    study.optimize(run_trial, n_trials=args.trials, catch=DivergenceError)  # a NaN fails only its trial
    print(f"The best return is {study.best_value:.1f}, with {study.best_params}")


if __name__ == "__main__":
    main()
