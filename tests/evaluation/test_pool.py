import os
import signal
from contextlib import closing
from functools import partial

import imageio.v2 as imageio
import psutil
import pytest
import torch

from drqv2.envs import ColorTint, FrameStack, PhysicsDivergenceError
from drqv2.errors import DivergenceError, UserError
from drqv2.evaluation import Request, evaluation_seed
from drqv2.resources.randomness import own_randomness, random_state
from drqv2.runs import saved
from tests.evaluation.parts import Accident, Gazer, Noisy, StepNoise, make_pool, small_setup
from tests.training.runs import wait_until

REQUEST = Request(None, step=7, episodes=4, seed=5)


def play(pool, setup, request=REQUEST):
    pool.setup = setup
    pool.submit(request)
    return pool.result(wait=True)


def play_in_series(setup, request):
    """The returns of a plain loop over one environment."""
    agent, stack, returns = setup.make_agent("cpu"), FrameStack(3), []
    with closing(setup.make_env()) as env, own_randomness(request.seed):
        env.seed(request.seed)
        for _ in range(request.episodes):
            step = env.reset()
            obs, total = stack.reset(step.frame), 0.0
            while not step.last:
                step = env.step(agent.act(obs, request.step, True))
                obs, total = stack.push(step.frame), total + step.reward
            returns.append(total)
    return returns


@pytest.fixture(scope="module")
def here():
    with closing(make_pool(small_setup(), workers=0)) as pool:
        yield pool


@pytest.fixture(scope="module")
def two():
    with closing(make_pool(small_setup(), workers=2)) as pool:
        yield pool


@pytest.fixture(params=["here", pytest.param("two", marks=pytest.mark.slow)])
def pool(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("wrappers", [(), (ColorTint,)])
@pytest.mark.slow
def test_returns_are_those_of_a_plain_loop(pool, wrappers):
    setup = small_setup(*wrappers)
    episodes = play(pool, setup)
    assert [episode.reward for episode in episodes] == play_in_series(setup, REQUEST)
    assert len(set(episodes)) == 4 and {episode[1:] for episode in episodes} == {(6, False, None)}


@pytest.mark.slow
def test_wrappers_that_draw_and_count_at_every_step_give_the_same_returns_with_workers(here, two):
    setup = small_setup(Noisy, ColorTint, Noisy)
    assert play(here, setup) == play(two, setup) == play(two, setup) == play(here, setup)


@pytest.mark.parametrize("source", ["own", "global"])
@pytest.mark.slow
def test_each_episodes_steps_draw_numbers_of_their_own(here, source):
    assert len(set(play(here, small_setup(partial(StepNoise, source=source))))) == 4


@pytest.mark.slow
def test_saved_policies_are_played_in_the_order_of_submission(pool, tmp_path):
    pool.setup, expected = small_setup(), []
    for gain in (2, 3):
        agent, path = Gazer(), tmp_path / f"{gain}.pt"
        agent.gain *= gain
        metadata = dict.fromkeys(("config", "origin", "progress", "for_evaluation", "kept"))
        saved.save(path, saved.POLICY, metadata | {"policy": agent.policy_state_dict()})
        pool.submit(request := REQUEST._replace(policy=path, episodes=5 - gain))
        expected.append(play_in_series(small_setup(make_agent=lambda _, agent=agent: agent), request))
    assert [[episode.reward for episode in pool.result(wait=True)] for _ in expected] == expected
    assert pool.result(wait=True) is None


@pytest.mark.slow
def test_workers_go_on_without_being_polled_and_film_the_first_episode(two, tmp_path):
    two.setup = small_setup()
    for name in ("first", "second", "third"):
        two.submit(REQUEST._replace(video=tmp_path / f"{name}.gif"))
    wait_until((tmp_path / "third.gif").exists)
    assert two.result(wait=True) == two.result(wait=True) == two.result(wait=True)
    assert imageio.mimread(tmp_path / "first.gif")[0].shape[:2] == (256, 256)


@pytest.mark.slow
def test_a_workers_warning_is_logged_here_once(two, tmp_path, caplog):
    (tmp_path / "file").touch()
    for _ in range(2):
        assert len(play(two, small_setup(), REQUEST._replace(video=tmp_path / "file/video.gif"))) == 4
    assert ["video.gif" in message for message in caplog.messages] == [True]


@pytest.mark.slow
def test_a_worker_keeps_to_one_core(two):
    play(two, small_setup())
    for pid in two.pids:
        seconds = sorted(thread.user_time + thread.system_time for thread in psutil.Process(pid).threads())
        assert sum(seconds[:-1]) < 0.05 * seconds[-1]
        assert psutil.Process(pid).environ()["LP_NUM_THREADS"] == "0"


@pytest.mark.slow
def test_diverged_physics_ends_only_its_episode_if_asked(pool):
    plain = play(pool, small_setup())
    episodes = play(pool, small_setup(partial(Accident, what="explode"), skip_diverged=True))
    assert [episodes[0], *episodes[2:]] == [plain[0], *plain[2:]]
    assert episodes[1][1:] == (4, True, None) and 0 < episodes[1].reward < plain[1].reward


@pytest.mark.parametrize(
    ("what", "skip", "kind", "message"),
    [
        ("explode", False, PhysicsDivergenceError, "in the evaluation at step 7, the physics diverged"),
        ("nan", True, DivergenceError, "at step 7, the wrapper Accident returned a reward of nan"),
        ("bug", True, ZeroDivisionError, "a real bug"),
    ],
)
@pytest.mark.slow
def test_an_episodes_error_is_raised_with_its_type(pool, what, skip, kind, message):
    with pytest.raises(kind, match=message) as raised:
        play(pool, small_setup(partial(Accident, what=what), skip_diverged=skip))
    assert raised.type is kind


def test_a_factorys_error_is_raised(pool):
    with pytest.raises(UserError, match="strength"):
        play(pool, small_setup(partial(ColorTint, strength=2)))


@pytest.mark.slow
def test_a_stuck_worker_blocks_neither_stopping_nor_closing_and_a_dead_one_is_named():
    def stop_once_stuck():
        if worker.status() == psutil.STATUS_STOPPED:
            raise KeyboardInterrupt

    setup = small_setup(partial(Accident, what="SIGSTOP"))
    with closing(make_pool(setup, workers=2, check=stop_once_stuck)) as pool:
        worker, other = map(psutil.Process, pool.pids)
        os.kill(other.pid, signal.SIGSTOP)
        pool.submit(REQUEST)
        assert pool.result(wait=False) is None
        os.kill(worker.pid, signal.SIGSTOP)
        with pytest.raises(KeyboardInterrupt):
            pool.result(wait=True)
        other.kill()
        wait_until(lambda: not other.is_running() or other.status() == psutil.STATUS_ZOMBIE)
        with pytest.raises(UserError, match=rf"process \(pid {other.pid}\) was killed by SIGKILL"):
            wait_until(pool.check_workers)
    assert not worker.is_running()


@pytest.mark.slow
def test_playing_here_checks_at_every_step_and_leaves_the_generators_alone(monkeypatch):
    checks, before = [], str(random_state())
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_initialized", lambda: True)
        for name in ("manual_seed", "manual_seed_all", "get_rng_state", "set_rng_state"):
            patch.setattr(torch.cuda, name, lambda *_, name=name: pytest.fail(f"called torch.cuda.{name}"))
        with closing(make_pool(small_setup(Noisy), workers=0, check=lambda: checks.append(1))) as pool:
            pool.submit(REQUEST)
            assert len(pool.result(wait=False)) == 4 and pool.pids == []
    assert len(checks) == 12 and str(random_state()) == before


@pytest.mark.slow
def test_the_seed_of_a_runs_evaluation_is_the_released_one():
    assert evaluation_seed(1, 160) == 880750659
