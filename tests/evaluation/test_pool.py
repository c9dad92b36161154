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
from drqv2.evaluation.pool import EvaluationPool
from drqv2.evaluation.request import PLAIN, Request, derive_seed
from drqv2.resources.randomness import own_randomness, random_state
from drqv2.runs import saved
from replay.system.child import WorkerError
from tests.evaluation import parts
from tests.evaluation.parts import Accident, Gazer, Noisy, StepNoise, small_setup
from tests.training.runs import wait_until

REQUEST = Request(None, step=7, episodes=4, seed=5)


def play(pool, setup, request=REQUEST):
    pool.submit(request, setup)
    return pool.result()


def returns(pool, setup, request=REQUEST):
    return [episode.reward for episode in play(pool, setup, request)[PLAIN]]


def play_in_series(setup, request=REQUEST):
    """The returns of a plain loop over one environment, with a new agent for each episode."""
    stack, totals = FrameStack(3), []
    with closing(setup.conditions[PLAIN]()) as env, own_randomness(request.seed):
        env.seed(request.seed)
        for _ in range(request.episodes):
            agent, step = setup.make_agent(), env.reset()
            obs, total = stack.reset(step.frame), 0.0
            while not step.last:
                step = env.step(agent.act(obs, request.step, True))
                obs, total = stack.push(step.frame), total + step.reward
            totals.append(total)
    return totals


@pytest.fixture(scope="module")
def here():
    with closing(EvaluationPool(small_setup(), workers=0)) as pool:
        yield pool


@pytest.fixture(scope="module")
def two():
    with closing(EvaluationPool(small_setup(), workers=2)) as pool:
        yield pool


@pytest.fixture(params=["here", pytest.param("two", marks=pytest.mark.slow)])
def pool(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("wrappers", [(), (ColorTint,)])
def test_returns_are_those_of_a_plain_loop(pool, wrappers):
    setup = small_setup(*wrappers)._replace(has_user_code=False)
    episodes = play(pool, setup)[PLAIN]
    assert [episode.reward for episode in episodes] == play_in_series(setup) == returns(pool, None)
    assert len(set(episodes)) == 4 and {episode[1:4] for episode in episodes} == {(6, False, None)}


@pytest.mark.slow
def test_wrappers_that_draw_and_count_at_every_step_give_the_same_returns_with_workers(here, two):
    setup = small_setup(Noisy, ColorTint, Noisy)
    assert play(here, setup) == play(two, setup) == play(two, None) == play(here, None)


@pytest.mark.parametrize("source", ["own", "global"])
def test_each_episodes_steps_draw_numbers_of_their_own(here, source):
    assert len(set(returns(here, small_setup(partial(StepNoise, source=source))))) == 4


@pytest.mark.parametrize("when", ["reset", "step"])
def test_a_change_to_the_model_does_not_compound(pool, when):
    once = play_in_series(small_setup(partial(parts.Heavier, when="built")))
    assert returns(pool, small_setup(partial(parts.Heavier, when=when))) == returns(pool, None)
    assert returns(pool, None) == pytest.approx(once, rel=1e-6) != play_in_series(small_setup())


def test_state_that_cannot_be_saved_does_not_reach_the_next_evaluation(pool):
    assert returns(pool, small_setup(parts.HiddenCount)) == returns(pool, None) == [0, 3, 6, 9]


@pytest.mark.parametrize("agent", [parts.Smoother, parts.LockedSmoother])
def test_what_an_agent_remembers_does_not_reach_the_next_episode(pool, agent):
    setup = small_setup(make_agent=agent)
    assert returns(pool, setup) == play_in_series(setup)


def test_each_condition_is_played_from_the_same_start_states(pool):
    results = play(pool, small_setup(blind=parts.Blind, same=parts.Wrapper))
    assert list(results) == [PLAIN, "blind", "same"]
    assert results["same"] == results[PLAIN] == play(pool, small_setup())[PLAIN] != results["blind"]
    assert [episode.reward for episode in results["blind"]] == play_in_series(small_setup(parts.Blind))


def test_videos_and_pictures_show_what_the_agent_sees(here, tmp_path):
    files = [{name: tmp_path / f"{name}.{kind}" for name in (PLAIN, "blind")} for kind in ("gif", "png")]
    play(here, small_setup(blind=parts.Blind), Request(None, 0, 1, 5, *files))
    for kind, size in (("gif", 256), ("png", 16)):
        plain, blind = (imageio.imread(tmp_path / f"{name}.{kind}")[..., :3] for name in (PLAIN, "blind"))
        assert plain.shape == blind.shape == (size, size, 3) and plain.std() > 10 and (blind == 200).all()


def test_saved_policies_are_played_in_the_order_of_submission(pool, tmp_path):
    expected = []
    for gain in (2, 3):
        agent, path = Gazer(), tmp_path / f"{gain}.pt"
        agent.gain *= gain
        metadata = dict.fromkeys(("config", "origin", "progress", "for_evaluation", "kept"))
        saved.save(path, saved.POLICY, metadata | {"policy": agent.policy_state_dict()})
        pool.submit(request := REQUEST._replace(policy=path, episodes=7 - 2 * gain), small_setup())
        expected.append(play_in_series(small_setup(make_agent=lambda agent=agent: agent), request))
    assert [[episode.reward for episode in pool.result()[PLAIN]] for _ in expected] == expected


@pytest.mark.slow
def test_workers_go_on_without_being_polled_and_film_the_first_episode(two, tmp_path):
    for name in ("first", "second", "third"):
        two.submit(REQUEST._replace(videos={PLAIN: tmp_path / f"{name}.gif"}), small_setup())
    wait_until((tmp_path / "third.gif").exists)
    assert two.result() == two.result() == two.result()
    assert imageio.mimread(tmp_path / "first.gif")[0].shape[:2] == (256, 256)


@pytest.mark.slow
def test_the_workers_warning_is_logged_here_once(two, tmp_path, caplog):
    (tmp_path / "file").touch()
    for _ in range(2):
        assert (
            len(returns(two, small_setup(), REQUEST._replace(videos={PLAIN: tmp_path / "file/video.gif"})))
            == 4
        )
    assert ["video.gif" in message for message in caplog.messages] == [True]


@pytest.mark.slow
def test_a_worker_keeps_to_one_core(two):
    play(two, small_setup())
    for pid in two.pids:
        seconds = sorted(thread.user_time + thread.system_time for thread in psutil.Process(pid).threads())
        assert sum(seconds[:-1]) < 0.05 * seconds[-1]
        assert psutil.Process(pid).environ()["LP_NUM_THREADS"] == "0"


def test_diverged_physics_ends_only_its_episode_if_asked(pool):
    plain = play(pool, small_setup())[PLAIN]
    episodes = play(pool, small_setup(partial(Accident, what="explode"), skip_diverged=True))[PLAIN]
    assert [episodes[0], *episodes[2:]] == [plain[0], *plain[2:]]
    assert episodes[1][1:4] == (4, True, None) and 0 < episodes[1].reward < plain[1].reward


ERRORS = [
    (
        partial(Accident, what="explode"),
        False,
        PhysicsDivergenceError,
        "under odd at step 7, the physics diverged",
    ),
    (
        partial(Accident, what="nan"),
        True,
        DivergenceError,
        "at step 7, the wrapper Accident returned a reward of nan",
    ),
    (partial(Accident, what="bug"), True, ZeroDivisionError, "a real bug"),
    (partial(ColorTint, strength=2), True, UserError, "strength"),
]


@pytest.mark.parametrize(("wrapper", "skip", "kind", "message"), ERRORS)
def test_an_error_is_raised_with_its_type(here, wrapper, skip, kind, message):
    with pytest.raises(kind, match=message) as raised:
        play(here, small_setup(odd=wrapper, skip_diverged=skip))
    assert raised.type is kind


@pytest.mark.slow
def test_a_workers_error_keeps_its_type():
    with closing(EvaluationPool(small_setup(), workers=1)) as pool:
        for wrapper, skip, kind, message in ERRORS:
            with pytest.raises(kind, match=message) as raised:
                play(pool, small_setup(odd=wrapper, skip_diverged=skip))
            assert raised.type is kind
            pool._outstanding.clear()  # so that one process serves for all


def test_a_stuck_worker_blocks_neither_stopping_nor_closing_and_a_dead_one_is_named():
    def stop():
        raise KeyboardInterrupt

    with closing(EvaluationPool(small_setup(), workers=2, check=stop)) as pool:
        worker, other = map(psutil.Process, pool.pids)
        for pid in pool.pids:
            os.kill(pid, signal.SIGSTOP)
        pool.submit(REQUEST)
        assert not pool.is_ready()
        with pytest.raises(KeyboardInterrupt):
            pool.result()
        other.kill()
        with pytest.raises(
            WorkerError, match=rf"evaluation worker 1 \(pid {other.pid}\) was killed by SIGKILL"
        ):
            wait_until(pool.check_workers)
    assert not worker.is_running()


def test_playing_here_checks_at_every_step_and_leaves_the_generators_alone(monkeypatch):
    checks, before = [], str(random_state())
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_initialized", lambda: True)
        for name in ("manual_seed", "manual_seed_all", "get_rng_state", "set_rng_state"):
            patch.setattr(torch.cuda, name, lambda *_, name=name: pytest.fail(f"called torch.cuda.{name}"))
        with closing(EvaluationPool(small_setup(Noisy), workers=0, check=lambda: checks.append(1))) as pool:
            assert len(returns(pool, None)) == 4 and pool.pids == []
    assert len(checks) == 12 and str(random_state()) == before


def test_the_seed_of_a_runs_evaluation_is_the_released_one():
    assert derive_seed(1, 160) == 880750659
