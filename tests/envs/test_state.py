"""What environments and wrappers save, and that no episode or instance disturbs another."""

import gc
import io
import random
import subprocess
import sys
from collections import Counter, defaultdict, deque
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import drqv2
from drqv2.build.environment_checks import check_environments
from drqv2.config import Config, compose
from drqv2.envs import Wrapper
from drqv2.errors import UserError
from drqv2.resources.hardware import Hardware
from tests.envs import external_parts as parts
from tests.training.runs import PARTS, ROOT, results, run


def through_a_file(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def first_reward(env):
    env.reset()
    return env.step(np.zeros(env.action_shape)).reward


class Hoarder(Wrapper):
    """Pays by attributes of every plain kind, none of which it names."""

    level = 0

    def __init__(self, env):
        super().__init__(env)
        self.recent, self.counts, self.seen = deque(maxlen=2), defaultdict(int), Counter()
        self.mean, self.scale, self.weights = np.zeros(2), np.float32(1), torch.zeros(2)
        self.nested = {(1, "a"): SimpleNamespace(sizes={0})}
        self.generators = [random.Random(0), np.random.RandomState(0), np.random.default_rng(0)]
        self.large, self.handle = np.zeros(2**18), object()

    def begin_episode(self):
        self.level += 1
        self.late = getattr(self, "late", 0) + 1
        self.recent.append(self.level)
        self.counts[self.level % 2] += 1
        self.seen["x"] += 1
        self.mean += [each.random() for each in self.generators[:2]]
        self.scale *= np.float32(1 + self.generators[2].random())
        self.weights += 1
        self.nested[1, "a"].sizes.add(self.level)

    def observe(self, step):
        numbers = [self.level, self.late, *self.recent, *self.counts.values(), self.seen["x"], *self.mean]
        numbers += [float(self.scale), float(self.weights.sum()), *self.nested[1, "a"].sizes]
        return step._replace(reward=sum(numbers))


@pytest.mark.parametrize(
    "settings", [{"factory": parts.DmToy, "wrappers": [Hoarder]}, {"factory": parts.curriculum}]
)
def test_curricula_go_on_from_a_snapshot_and_start_again_from_the_first_state(make, settings):
    env, fresh = make(**settings), make(**settings)
    built = env.state_dict()
    before = [first_reward(env) for _ in range(3)]
    state = through_a_file(env.state_dict())
    after = [first_reward(env) for _ in range(3)]
    assert len({*before, *after}) == 6 and len(str(state)) < 50_000

    fresh.load_state_dict(state)
    assert [first_reward(fresh) for _ in range(3)] == after
    env.load_state_dict(built)
    assert [first_reward(env) for _ in range(3)] == before


class Lazy(Wrapper):
    is_ready = False

    def begin_episode(self):
        if not self.is_ready:
            self.pay, self.is_ready = (lambda: 7), True

    def observe(self, step):
        return step._replace(reward=self.pay())


def test_a_wrapper_that_builds_its_parts_late_still_resumes(make):
    env, fresh = (make(factory=parts.DmToy, wrappers=[Lazy]) for _ in range(2))
    env.reset()
    fresh.load_state_dict(env.state_dict())
    assert first_reward(fresh) == 7


def test_a_named_attribute_that_cannot_be_saved_is_refused(make):
    named = type("Named", (Hoarder,), {"saved_attributes": ("large", "handle")})
    with pytest.raises(UserError, match=r"Named\.handle holds a object"):
        make(factory=parts.DmToy, wrappers=[named]).state_dict()


def test_format_1_states_load(make):
    class Own(parts.OwnToy):
        def load_state_dict(self, state):
            self.loaded = state

    env, generator = make(factory=Own, wrappers=[Hoarder]), np.random.default_rng(5).bit_generator.state
    inner = {"random": generator, "simulator": {"level": [3]}}
    env.load_state_dict({"env": inner, "rng": generator, "attributes": {"level": 4}})
    assert (env.level, env.source.loaded, env.rng.random()) == (
        4,
        {"level": [3]},
        np.random.default_rng(5).random(),
    )


@pytest.mark.parametrize(
    "task",
    [
        {"task_name": "cartpole_balance"},
        {"task_name": "gym/InvertedPendulum-v5"},
        {"factory": partial(parts.suite_task, "pendulum"), "episode_frames": 4},
    ],
    ids=["control", "gym", "dm_env"],
)
def test_changes_to_the_model_never_compound(make, task):
    env = make(**task, image_size=16, wrappers=[parts.Heavier])
    model = env.physics.model
    expected = (2 * model.body_mass.sum(), model.opt.timestep / 2, model.opt.gravity[2] - 1)
    for _ in range(2):
        env.reset()
        assert (model.body_mass.sum(), model.opt.timestep, model.opt.gravity[2]) == expected
        env.step(np.zeros(env.action_shape))
        env.skip_episode()


def test_views_of_the_model_stay_views(make):
    class Holder(Wrapper):
        def __init__(self, env):
            super().__init__(env)
            self.masses = self.physics.model.body_mass[1:]

        def begin_episode(self):
            self.masses *= 2

    env = make(image_size=16, wrappers=[Holder])
    mass = env.physics.model.body_mass.sum()
    for _ in range(2):
        env.reset()
        assert env.physics.model.body_mass.sum() == 2 * mass
        env.load_state_dict(env.state_dict())


def test_evaluation_undoes_changes_to_a_simulator_written_in_python(make):
    class Doubling(Wrapper):
        def begin_episode(self):
            self.physics.m *= 2

    env = make("gym/Pendulum-v1", wrappers=[Doubling])
    for _ in range(3):
        env.skip_episode()
    env.reset()
    assert env.physics.m == 2


def test_playing_or_closing_one_environment_leaves_the_others_images_alone(make):
    kinds = [
        partial(make, "cartpole_balance"),
        partial(make, "gym/InvertedPendulum-v5"),
        partial(make, "gym/gymnasium_robotics:PointMaze_UMaze-v3", kwargs={"width": 16, "height": 16}),
        partial(make, factory=partial(parts.suite_task, "pendulum")),
        partial(make, factory=parts.OwnRenderer),
    ]

    def image(env):
        env.seed(0)
        return env.reset().frame.tobytes()

    alone = {}
    for kind in kinds:
        env = kind(image_size=16, episode_frames=4)
        alone[env] = image(env)
    while alone:
        assert {env: image(env) for env in alone} == alone
        image(next(iter(alone)))
        alone.popitem()[0].close()
        gc.collect()


def test_instances_that_share_a_simulator_never_share_a_process():
    def config(name, *overrides):
        return Config.from_values(compose([f"+env._target_=tests.envs.external_parts.{name}", *overrides]))

    check_environments(config("Toy"), shares_process=True)
    with pytest.raises(UserError, match=r"disturb each other.*eval_process=true"):
        check_environments(config("OneSimulator"), shares_process=True)
    assert Hardware.find(config("OneSimulator", "device=cpu")).eval_workers >= 1


SCRIPT = """
import sys, gymnasium, numpy as np
from drqv2.build.environment import environment_factory
from drqv2.config import Config, compose
from replay.system.child import Child

class Mine(gymnasium.Env):
    action_space = gymnasium.spaces.Box(-1, 1)
    observation_space = gymnasium.spaces.Box(0, 255, (8, 8, 3), np.uint8)
    def __init__(self, grey): self.grey = grey
    def reset(self, *, seed, options=None):
        return np.full((8, 8, 3), self.grey + ("torch" in sys.modules), np.uint8), {}

gymnasium.register("ByClass-v0", Mine, max_episode_steps=5, kwargs={"grey": 10})
gymnasium.register("ByName-v1", "__main__:Mine", max_episode_steps=5, kwargs={"grey": 20})
for name in ("ByClass-v0", "ByName"):
    config = Config.from_values(compose([f"task=gym/{name}"]))
    child = Child(name, environment_factory(config, for_training=True))
    child.submit("reset")
    child.result()
    print(child.result().frame.max())
    child.close()
"""


def test_an_id_that_a_script_registers_is_built_in_another_process_without_torch():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=ROOT, text=True).split() == [
        "10",
        "20",
    ]


@pytest.mark.slow
def test_a_run_scores_a_changed_model_as_the_evaluate_command_does(tmp_path):
    wrappers = f"{{_target_:{PARTS}.Sketch}},{{_target_:{parts.__name__}.Heavier}}"
    run(tmp_path, f"eval_wrappers=[{wrappers}]", "num_eval_episodes=3", "num_train_frames=120")
    scores = [row["episode_reward"] for row in drqv2.evaluate(tmp_path, seed="run")]
    assert np.mean(scores) == pytest.approx(results(tmp_path, "eval")[-1]["episode_reward"], rel=1e-6)
