import os
import re
from contextlib import closing
from functools import partial
from itertools import islice

import imageio.v2 as imageio
import numpy as np
import psutil
import pytest
from PIL import Image

import drqv2
from drqv2.build.environment import make_environment
from drqv2.build.environment_checks import check_environments, check_wrappers
from drqv2.config import Config, compose
from drqv2.envs import SCENES, RandomColors, RotateCamera, ShiftCamera, VideoBackground
from drqv2.envs.backgrounds import find_clips, play_clip
from drqv2.errors import UserError
from tests.training.runs import RENDERED, assert_same_run

ALL_KINDS = [RandomColors, RotateCamera, ShiftCamera, VideoBackground]


def play(env):
    steps = [env.reset()]
    while not steps[-1].last:
        steps.append(env.step(np.full(env.action_shape, 0.5)))
    return np.array([step.frame for step in steps]), [
        (s.reward, s.extras["physics_state"].tobytes()) for s in steps
    ]


def changed(one, other):
    return (np.abs(one.astype(int) - other).max(axis=-1) > 2).mean()


def config(*overrides):
    return Config.from_values(
        compose(["task=cartpole_balance", "image_size=32", "episode_frames=4", "nstep=1", *overrides])
    )


def with_folder(folder):
    return f"train_wrappers=[{{_target_:drqv2.envs.VideoBackground,floor:false,folder:'{folder}'}}]"


def write_video(path, greys):
    imageio.mimwrite(path, [np.full((32, 48, 3), grey, np.uint8) for grey in greys], fps=10)


@pytest.fixture(scope="module")
def plain():
    with closing(make_environment(config(), for_training=False)) as env:
        return play(env), play(env)


@pytest.mark.parametrize("name", SCENES)
def test_a_scene_changes_the_image_alone_and_anew_in_each_episode(plain, name):
    with closing(make_environment(config(), for_training=False, condition=name)) as env:
        first, state, second = play(env), env.state_dict(), play(env)
        assert [first[1], second[1]] == [plain[0][1], plain[1][1]]
        assert min(changed(first[0], plain[0][0]), changed(first[0], second[0])) > 0.2
        env.load_state_dict(state)
        np.testing.assert_array_equal(play(env)[0], second[0])
        assert (
            changed(np.array(Image.fromarray(env.render(64)).reduce(2)) // 32 * 3, second[0][-1] // 32 * 3)
            < 0.5
        )


@pytest.mark.parametrize("task", ["reacher_easy", "manipulator_bring_ball", "reach_duplo"])
@pytest.mark.slow
def test_scenes_work_where_the_floor_a_wall_or_the_model_is_unusual(make, task):
    env = make(task, image_size=32, episode_frames=2)
    images, physics = play(env)
    for kind in ALL_KINDS[::-1]:  # colours last, since the renderer keeps their textures
        env.scenes.clear()
        (scene := kind(env)).seed(1)
        shown, same_physics = play(scene)
        assert same_physics == physics and changed(shown, images) > 0.05


def test_a_shift_keeps_the_body_in_a_narrow_view(make):
    env = make("manipulator_bring_ball", wrappers=[partial(ShiftCamera, degrees=10)])
    red, _, blue = env.reset().frame.astype(int).transpose(2, 0, 1)
    assert (red > blue + 30).sum() > 20


def test_scenes_of_no_strength_are_the_plain_task(make, plain):
    wrappers = [
        partial(RandomColors, deviation=0),
        partial(RotateCamera, degrees=0),
        partial(ShiftCamera, degrees=0),
    ]
    np.testing.assert_array_equal(
        play(make("cartpole_balance", image_size=32, episode_frames=4, wrappers=wrappers))[0], plain[0][0]
    )


def test_the_sky_is_replaced_and_the_floor_only_in_the_hard_scene(make, plain, tmp_path):
    Image.new("RGB", (50, 20), (0, 255, 0)).save(tmp_path / "green.png")
    easy, hard = (
        make(
            "cartpole_balance",
            image_size=32,
            wrappers=[partial(VideoBackground, floor=floor, folder=tmp_path)],
        )
        .reset()
        .frame
        for floor in (True, False)
    )
    clean = plain[0][0][0]
    assert (easy[0] == (0, 255, 0)).all() and (hard[-1] == (0, 255, 0)).all()
    assert changed(easy[-4:], clean[-4:]) == 0
    cart = clean[..., 0] > 200
    assert cart.any() and changed(hard[cart], clean[cart]) < 0.5


def test_a_video_plays_a_frame_a_step_from_anywhere_and_loops(tmp_path):
    write_video(tmp_path / "50% of a: clip.MP4", range(10, 250, 20))
    starts = set()
    for seed in range(3):
        with closing(play_clip(find_clips(tmp_path), np.random.default_rng(seed), 16)) as clip:
            numbers = [int(image.mean()) // 20 for image in islice(clip, 15)]
        assert numbers == [(numbers[0] + step) % 12 for step in range(15)]
        starts.add(numbers[0])
    assert len(starts) > 1


def test_folders_as_users_have_them(tmp_path):
    (tmp_path / "deep" / "été").mkdir(parents=True)
    Image.new("L", (9, 30), 100).save(tmp_path / "deep" / "été" / "a.JPG")
    Image.new("RGBA", (30, 9), (100, 100, 100, 255)).save(tmp_path / "b.png")
    Image.fromarray(np.full((9, 9), 100 * 257, np.uint16)).save(tmp_path / "c.png")
    Image.new("L", (9, 9), 100).save(tmp_path / "d.gif")
    for other in ("._b.png", "README.txt", ".DS_Store"):
        (tmp_path / other).write_text("not an image")
    check_wrappers(config(with_folder(tmp_path)))
    files = find_clips(tmp_path)
    images = [next(play_clip([file], np.random.default_rng(0), 4)) for file in files]
    np.testing.assert_allclose(images, np.full((4, 4, 4, 3), 100), atol=2)


def test_a_large_folder_takes_no_memory_and_leaves_no_process(make, tmp_path):
    write_video(tmp_path / "0.mp4", range(100))
    for number in range(1, 2000):
        os.link(tmp_path / "0.mp4", tmp_path / f"{number}.mp4")
    process = psutil.Process()
    env = make(image_size=32, wrappers=[partial(VideoBackground, folder=tmp_path)])
    children = len(process.children())
    env.reset()
    before = process.memory_info().rss, process.num_fds()
    for _ in range(15):
        env.reset()
    assert process.memory_info().rss < before[0] + 3e6 and process.num_fds() == before[1]
    assert len(process.children()) == children + 1
    env.close()
    assert len(process.children()) == children


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (None, "does not exist"),
        ("notes.txt", "has no videos or images"),
        ("torn.mp4", r"cannot read the background .*torn\.mp4"),
        ("torn.jpg", r"cannot read the background .*torn\.jpg"),
    ],
)
def test_a_bad_folder_is_refused_in_one_line_before_training(tmp_path, name, cause):
    folder = tmp_path / "clips"
    if name:
        folder.mkdir()
        (folder / name).write_text("not what its name says")
    if name and "torn" in name:
        Image.new("RGB", (8, 8)).save(folder / "a.png")
    wrappers = with_folder(folder).partition("=")[2]
    with pytest.raises(UserError, match=cause) as error:
        drqv2.train(
            *RENDERED, f"eval_conditions=[{{name:mine,wrappers:{wrappers}}}]", run_dir=tmp_path / "run"
        )
    assert "\n" not in str(error.value) and not list(tmp_path.glob("run/*.csv"))


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (
            ["+env._target_=tests.envs.external_parts.Toy", "eval_conditions=[color_easy]"],
            "need a DeepMind Control task",
        ),
        (
            ["eval_conditions=[{name:a,wrappers:[{_target_:drqv2.envs.RotateCamera,degrees:-1}]}]"],
            "between 0 and 180",
        ),
    ],
)
def test_a_scene_that_cannot_be_built_is_refused(overrides, cause):
    with pytest.raises(UserError, match=re.escape(cause)):
        check_environments(config(*overrides))


@pytest.mark.slow
def test_training_in_scenes_resumes_exactly_from_another_directory(tmp_path, monkeypatch):
    (tmp_path / "2026").mkdir()
    write_video(tmp_path / "2026" / "a.mp4", range(0, 250, 10))
    monkeypatch.chdir(tmp_path)
    wrappers = "{_target_:drqv2.envs.RandomColors},{_target_:drqv2.envs.VideoBackground,folder:2026}"
    short = ["episode_frames=8", "num_seed_frames=16", "num_train_frames=32", "eval_every_frames=20"]
    settings = [*RENDERED, *short, f"train_wrappers=[{wrappers}]"]
    drqv2.train(*settings, run_dir=tmp_path / "a")
    drqv2.train(*settings, run_dir=tmp_path / "b", on_eval=lambda row: row["frame"])
    monkeypatch.chdir(tmp_path / "a")
    drqv2.train(f"resume={tmp_path / 'b'}")
    assert_same_run(tmp_path / "a", tmp_path / "b")
