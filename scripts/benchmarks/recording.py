"""Frames from the real tasks, for measuring the replay: `python scripts/benchmarks/recording.py walker_walk`.

A random policy lies on the floor, and its frames compress far better than a trained policy's. So the
"fast" motion poses the body instead of simulating it: upright, travelling at a good policy's speed, with
every joint swinging or spinning. Nothing in it repeats exactly, which would flatter a codec.
"""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from drqv2.envs import canonical_task_name, make_env

Motion = Literal["fast", "random"]

ACTION_REPEAT = 2
FREE_JOINT, SLIDE_JOINT = 0, 2


class Gait(NamedTuple):
    speed: float = 0.0  # metres a second
    stride_hz: float = 1.5
    lift: float = 0.0  # of the torso above its default height, in metres
    swing: float = 0.4  # as a share of each joint's range


# Speeds are those at which the domain's hardest task pays its full reward (the walker's: a little under).
GAITS = {
    "cheetah": Gait(speed=10, stride_hz=3.5, lift=-0.05, swing=0.3),
    "hopper": Gait(speed=2, stride_hz=2, lift=-0.1),
    "humanoid": Gait(speed=10, stride_hz=2.5, lift=-0.15, swing=0.3),
    "quadruped": Gait(speed=5, stride_hz=3, swing=0.3),
    "reach": Gait(stride_hz=0.4, swing=0.15),
    "walker": Gait(speed=7, stride_hz=2.2, lift=-0.1),
}


def record(task_name: str, episodes: int, steps: int, motion: Motion = "fast", seed: int = 0) -> np.ndarray:
    """Frames of shape (episodes, steps + 1, 84, 84, 3), rendered once and then read from the cache."""
    if motion not in ("fast", "random"):
        raise ValueError(f"motion must be 'fast' or 'random', not {motion!r}")
    task_name = canonical_task_name(task_name)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "drqv2"
    path = cache / f"{task_name}_{motion}_{episodes}x{steps}_seed{seed}.npy"
    if not path.exists():
        frames = _render(task_name, episodes, steps, motion, seed)
        cache.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.npy")
        np.save(partial, frames)
        partial.replace(path)
    return np.load(path)


def _render(task_name: str, episodes: int, steps: int, motion: Motion, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    env: Any = make_env(
        task_name, seed=seed, action_repeat=ACTION_REPEAT, episode_frames=steps * ACTION_REPEAT
    )
    gait = GAITS.get(task_name.partition("_")[0], Gait())
    frames = np.empty((episodes, steps + 1, *env.frame_shape), np.uint8)
    try:
        for episode in frames:
            episode[0] = env.reset().frame
            poses = _poses(env.physics.model, env.physics.data.qpos.copy(), gait, env.step_seconds, rng)
            for step in range(1, steps + 1):
                if motion == "random":
                    episode[step] = env.step(rng.uniform(-1, 1, env.action_shape)).frame
                else:
                    env.physics.data.qpos[:] = next(poses)
                    _place_bodies(env.physics)
                    episode[step] = env.frame()
    finally:
        env.close()
    return frames


def _place_bodies(physics: Any) -> None:
    """The part of a forward pass that drawing needs, without the contacts of a posed body."""
    import mujoco  # only once make_env has chosen the renderer

    for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_camlight, mujoco.mj_tendon):
        stage(physics.model.ptr, physics.data.ptr)


def _poses(
    model: Any, start: np.ndarray, gait: Gait, seconds: float, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    qpos = start.copy()
    phases = rng.uniform(0, 2 * np.pi, model.njnt)
    drifts = rng.normal(size=model.njnt)  # slow noise of unit variance, one for each joint
    heading = rng.uniform(0, 2 * np.pi)
    memory = np.exp(-seconds / 0.5)
    while True:
        drifts = memory * drifts + np.sqrt(1 - memory**2) * rng.normal(size=model.njnt)
        phases += 2 * np.pi * gait.stride_hz * seconds * (1 + 0.25 * drifts)
        for joint, (at, wave, drift) in enumerate(
            zip(model.jnt_qposadr, np.sin(phases), drifts, strict=True)
        ):
            name = model.id2name(joint, "joint")
            travel = gait.speed * seconds * (1 + 0.1 * drift)
            height = model.qpos0[at + 2 * (model.jnt_type[joint] == FREE_JOINT)] + gait.lift + 0.05 * wave
            if name == "root":  # runs in a wide curve, leaning as it goes
                heading += 0.6 * drift * seconds
                qpos[at : at + 2] += travel * np.array([np.cos(heading), np.sin(heading)])
                qpos[at : at + 2] = (qpos[at : at + 2] + 80) % 160 - 80  # stays on the floor
                qpos[at + 2] = height
                qpos[at + 3 : at + 7] = _quaternion(yaw=heading + 0.1 * wave, pitch=0.1 * drift)
            elif name == "rootx":
                qpos[at] += travel
            elif name == "rootz":
                qpos[at] = height
            elif name == "rooty":
                qpos[at] = 0.15 * wave + 0.1 * drift
            elif model.jnt_type[joint] == FREE_JOINT:  # a prop, which stays where it was put
                continue
            elif model.jnt_limited[joint]:
                low, high = model.jnt_range[joint]
                centre = start[at] if name.startswith("jaco_arm/joint") else (low + high) / 2
                qpos[at] = np.clip(centre + gait.swing * (high - low) * (wave + 0.3 * drift), low, high)
            elif model.jnt_type[joint] == SLIDE_JOINT:
                qpos[at] = 0.15 * wave + 0.03 * drift
            elif name.startswith("jaco_arm"):
                qpos[at] = start[at] + 0.5 * wave + 0.1 * drift
            else:  # a pole or a spinner
                qpos[at] += (8 + 4 * drift) * seconds
        yield qpos


def _quaternion(yaw: float, pitch: float) -> np.ndarray:
    (cos_yaw, cos_pitch), (sin_yaw, sin_pitch) = np.cos([yaw / 2, pitch / 2]), np.sin([yaw / 2, pitch / 2])
    return np.array([cos_yaw * cos_pitch, -sin_yaw * sin_pitch, cos_yaw * sin_pitch, sin_yaw * cos_pitch])


def main() -> None:
    import imageio.v3 as iio

    parser = argparse.ArgumentParser(
        description="Record tasks, and save a contact sheet with a row for each."
    )
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--episodes", type=int, default=1)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--motion", choices=["fast", "random"], default="fast")
    parser.add_argument("--sheet", type=Path, default=Path("contact_sheet.png"))
    args = parser.parse_args()

    shown = np.linspace(0, args.steps, 12).astype(int)
    rows = [
        np.hstack(list(record(task, args.episodes, args.steps, args.motion)[0, shown])) for task in args.tasks
    ]
    iio.imwrite(args.sheet, np.vstack(rows))
    print(args.sheet)


if __name__ == "__main__":
    main()
