"""Updates the agent on batches from a source."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from drqv2.agent import Agent
from drqv2.data.priorities import PriorityFeedback
from drqv2.data.sources import BatchSource
from drqv2.loggers.logger import Logger
from drqv2.training.agent_attributes import AgentAttributes
from drqv2.training.schedule import Schedule

log = logging.getLogger(__name__)


@dataclass
class Learner:
    """Takes the updates that the schedule says are due.

    Attributes:
        source: The replay, stored episodes, or a mix of the two.
        patience: The steps after the seed steps for which the source may have nothing to sample. The
            updates of those steps are left out. After that, its error stops the run.
        priorities: Gets each update's TD errors, if the replay is prioritised.
        attributes: What a user's agent remembers outside its `state_dict`.
    """

    agent: Agent
    source: BatchSource
    schedule: Schedule
    logger: Logger
    patience: int = 0
    priorities: PriorityFeedback | None = None
    attributes: AgentAttributes | None = None
    _has_warned = False

    def learn(self, steps: int) -> None:
        """Take the updates of the next `steps` steps."""
        schedule, stopwatch = self.schedule, self.logger.stopwatch
        for step in schedule.take_updates(steps):
            if step < schedule.first_update_step + self.patience and not self.source.can_sample:
                if not self._has_warned:
                    log.warning(
                        "the seed frames are over, but updates are left out until an episode has ended"
                    )
                self._has_warned = True
                continue
            with stopwatch.replay:
                batch = self.source.sample()
            with stopwatch.update:
                self.logger.health.offer(batch, schedule.updates)
                if self.priorities:
                    self.priorities.apply()
                metrics = self.agent.update(batch, step)
                if self.priorities:
                    self.priorities.receive(metrics, len(batch.reward))
            self.logger.log_update(metrics, step)
            schedule.updates += 1

    def end_step(self, episode_has_ended: bool) -> None:
        if self.priorities and episode_has_ended:  # logging the episode has just synchronised the device
            self.priorities.apply()
        self.logger.health.measure_if_due()

    def state_dict(self) -> dict[str, Any]:
        priorities = self.priorities.state_dict() if self.priorities else None
        state = {"agent": self.agent.state_dict(), "priorities": priorities}
        attributes = self.attributes.state_dict() if self.attributes else None
        return state | {"agent_attributes": attributes} if attributes else state

    def restore(self, snapshot: Mapping[str, Any]) -> list[str]:
        """Take up the waiting TD errors and the agent's attributes, and name those that were not saved."""
        if self.priorities and snapshot["replay"]:
            self.priorities.load_state_dict(snapshot["priorities"])
        return (
            self.attributes.load_state_dict(snapshot.get("agent_attributes", {})) if self.attributes else []
        )
