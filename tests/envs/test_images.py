"""What the agent sees of an external environment, and what videos show."""

import json
from functools import partial

import numpy as np
import pytest

from drqv2.build.environment import make_environment
from drqv2.config import Config, compose, learning_settings
from drqv2.envs import ColorTint, Wrapper
from drqv2.errors import UserError
from drqv2.runs.conventions import conventions, differences
from drqv2.runs.stored_config import upgrade_config
from tests.envs.external_parts import DmToy, Pictures


def body_pixels(env, metres):
    """How many pixels have the bodies' brown, once the body has gone that far."""
    env.reset()
    env.physics.data.qpos[0] += metres
    red, _, blue = env.step(np.zeros(env.action_shape)).frame.astype(int).transpose(2, 0, 1)
    return int((red > blue + 30).sum())


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        *((name, {}) for name in ("HalfCheetah", "Hopper", "Walker2d", "Ant", "Swimmer", "Humanoid")),
        ("Ant", {"default_camera_config": {"distance": 3.0}}),
    ],
)
def test_the_camera_follows_the_body(make, name, kwargs):
    env = make(f"gym/{name}-v5", action_repeat=1, kwargs=kwargs)
    assert body_pixels(env, 15) > 0.7 * body_pixels(env, 0) > 30


def test_a_stored_run_keeps_its_still_camera(make):
    new = json.loads(json.dumps(Config.from_values(compose(["task=gym/HalfCheetah-v5"])).values))
    old = upgrade_config({key: value for key, value in new.items() if key != "old_images"})
    stored = make_environment(Config.from_values(old), for_training=False)
    still = make("gym/HalfCheetah-v5", kwargs={"camera_id": -1})

    np.testing.assert_array_equal(stored.reset().frame, still.reset().frame)
    assert body_pixels(stored, 15) == 0 and not upgrade_config(new)["old_images"]
    assert differences(conventions(old), conventions(new)) == ["env.kwargs.camera_id"]
    assert learning_settings(old) != learning_settings(new)
    pendulum = {"task_name": "gym/Pendulum-v1"}
    assert learning_settings(old | pendulum) == learning_settings(new | pendulum)
    stored.close()


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"bounds": (0, 1), "value": 0.2},
        {"bounds": (-1, 1), "value": -0.6, "dtype": "float64", "shape": (3, 32, 32)},
        {"dtype": "int64", "shape": (32, 32)},
        {"dtype": "uint8", "shape": (1, 32, 32, 3)},
    ],
    ids=str,
)
def test_images_of_any_number_type_are_used(make, keys):
    assert np.unique(make(factory=partial(Pictures, **keys)).reset().frame).tolist() == [51]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        *(
            ({"dtype": "uint8", "shape": shape}, "looks like a stack")
            for shape in [(4, 32, 32, 3), (3, 3, 32, 32), (32, 32, 9), (9, 32, 32), (2, 32, 32)]
        ),
        ({"bounds": (-np.inf, np.inf)}, "no bounds that say what is white"),
        ({"bounds": (0, 1)}, "from 51 to 51, but declares 0 to 1"),
        ({"value": 0.9}, "from 0.9 to 0.9, but declares 0 to 255"),
    ],
    ids=str,
)
def test_other_images_are_refused_unless_the_rendering_is_asked_for(make, keys, cause):
    with pytest.raises(UserError, match=cause):
        make(factory=partial(Pictures, **keys))
    for choice in ({"camera": "render"}, {"old_images": True}):
        assert np.unique(make(factory=partial(Pictures, **keys), **choice).reset().frame).tolist() == [9]


class Negative(Wrapper):
    def observe(self, step):
        return step._replace(frame=255 - step.frame)


class NegativeInPlace(Wrapper):
    def step(self, action):
        step = super().step(action)
        np.subtract(255, step.frame, out=step.frame)
        return step


@pytest.mark.parametrize("wrappers", [[Negative], [NegativeInPlace], [Negative, ColorTint]])
def test_videos_show_what_wrappers_do(make, wrappers):
    env = make(factory=DmToy, image_size=16, wrappers=wrappers)
    env.reset()
    frame = env.step(np.zeros(2)).frame
    assert frame.min() > 150
    np.testing.assert_array_equal(env.render(32), frame.repeat(2, 0).repeat(2, 1))


def test_videos_stay_sharp_if_wrappers_leave_the_image_alone(make):
    env = make(image_size=16, wrappers=[Wrapper])
    env.reset()
    np.testing.assert_array_equal(env.render(64), env.physics.render(64, 64, 0))
