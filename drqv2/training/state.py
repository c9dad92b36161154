"""What a snapshot holds of the collector and the learner, and how they take it up again."""

import logging
from collections.abc import Mapping
from typing import Any

from drqv2.resources.randomness import random_state, set_random_state
from drqv2.training.collector import Collector, OfflineCollector
from drqv2.training.learner import Learner

log = logging.getLogger(__name__)


def capture_state(collector: Collector | OfflineCollector, learner: Learner) -> dict[str, Any] | None:
    """The state between two steps, or None if a resume from this step would not be exact."""
    if not collector.can_be_saved:
        return None
    logged = {"metrics": learner.logger.metrics.state_dict(), "health": learner.logger.health.state_dict()}
    return {**collector.state_dict(), **learner.state_dict(), **logged, "random": random_state()}


def restore_state(
    collector: Collector | OfflineCollector, learner: Learner, snapshot: Mapping[str, Any], seed_steps: int
) -> None:
    """Go on from a snapshot whose weights, replay and counters are in place. Warns if that is not exact."""
    schedule, logger = learner.schedule, learner.logger
    is_exact = collector.restore(snapshot)
    if lost := learner.restore(snapshot):
        logger.status.update(exact=False)
        log.warning(
            f"the resume is not exact, because the snapshot could not hold {', '.join(lost)}; save it in the "
            "agent's state_dict, or list it in its class's unsaved_attributes if nothing depends on it"
        )
    logger.metrics.load_state_dict(snapshot["metrics"])
    if "health" in snapshot:
        logger.health.load_state_dict(snapshot["health"])
    set_random_state(snapshot["random"])
    logger.stopwatch.restart(schedule.frame)
    log.info(f"Resuming from frame {schedule.frame:,}, with {logger.transitions:,} transitions")
    if isinstance(collector, OfflineCollector):
        return
    if not snapshot["replay"]:
        schedule.first_update_step = schedule.step + seed_steps
    if not schedule.step:
        return
    if not is_exact:
        logger.status.update(exact=False)
        log.warning(
            "the environment does not repeat its recorded episode, so the resume is not exact, and that "
            "episode is dropped if it was open; the environment's state_dict must hold all that it remembers"
        )
        if not schedule.updates:  # the replay must still get its seed steps, and its first episode
            schedule.first_update_step = schedule.step + max(0, seed_steps - logger.transitions)
    if not (snapshot["replay"] or snapshot["config"].get("offline")):
        logger.status.update(replay_lost=True, exact=False)
        log.warning(
            "the replay was not kept, so the run goes on with an empty one and is no longer exact; "
            f"updates begin again after {seed_steps * schedule.action_repeat:,} frames"
        )
