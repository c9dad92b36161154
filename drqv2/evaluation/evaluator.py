"""A run's own evaluations: from a saved policy to a row of eval.csv."""

from collections.abc import Callable
from statistics import fmean

import numpy as np

from drqv2.build import make_agent, make_environment
from drqv2.config import Config
from drqv2.errors import DivergenceError
from drqv2.evaluation.play import play
from drqv2.loggers.video import wants_video
from drqv2.resources.randomness import own_randomness
from drqv2.runs import saved
from drqv2.runs.folder import RunFolder


class Evaluator:
    """Acts on the CPU, so that the returns are the same in any process, and no GPU memory is taken."""

    def __init__(self, config: Config, folder: RunFolder) -> None:
        self._config, self._folder = config, folder
        with own_randomness(config.seed):
            self._agent = make_agent(config, "cpu")
            self._env = make_environment(config, for_training=False)
        self._fresh_env_state = self._env.state_dict()

    def evaluate(self, frame: int, on_step: Callable[[], None] = lambda: None) -> dict[str, float]:
        config, stored = self._config, saved.load(self._folder.policy(frame), saved.POLICY)
        self._agent.load_policy_state_dict(stored.pop("policy"))
        # What a wrapper kept from earlier evaluations would be lost in a resume, and change the returns.
        self._env.load_state_dict(self._fresh_env_state)
        progress = stored["progress"]
        interval = (config.eval_every_steps or 1) * config.action_repeat
        filmed = config.save_video and wants_video(config, frame - interval + 1, interval)
        try:
            episodes = play(
                self._agent,
                self._env,
                frame_stack=config.frame_stack,
                step=progress["step"],
                episodes=config.num_eval_episodes,
                seed=int(np.random.SeedSequence([config.seed, frame]).generate_state(1)[0]),
                video=self._folder.path / "eval_video" / f"{frame}.mp4" if filmed else None,
                on_step=on_step,
            )
        except DivergenceError as error:
            raise DivergenceError(f"in the evaluation at step {progress['step']:,}, {error}") from error
        return {
            "frame": frame,
            "step": progress["step"],
            "episode": progress["episode"],
            "episode_length": fmean(episode.frames for episode in episodes),
            "episode_reward": fmean(episode.reward for episode in episodes),
            "total_time": progress["total_time"],
        }

    def close(self) -> None:
        self._env.close()
