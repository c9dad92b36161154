"""Our own stand-in for upstream's replay: a dict of episodes with stacked observations, and a DataLoader.

It is kinder than upstream, which also zips every episode to disk for a worker to read back.
"""

import random
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
from replay_peers.workload import DISCOUNT, Step, Workload


class EpisodeDicts:
    def __init__(self, workload: Workload, workers: int = 0) -> None:
        self._workload, self._workers = workload, workers
        self._episodes: dict[int, dict[str, np.ndarray]] = {}
        self._numbers, self._transitions = count(), 0
        self._batches: Iterator[Any] | None = None

    def add(self, step: Step) -> None:
        if step.first:
            self._rows = [(step.obs, np.zeros_like(step.action), np.zeros(1, "f"), np.ones(1, "f"))]
        self._rows.append((step.next_obs, step.action, np.full(1, step.reward, "f"), np.ones(1, "f")))
        if step.last:
            self._transitions += len(self._rows) - 1
            while self._transitions > self._workload.capacity:
                self._transitions -= len(self._episodes.pop(min(self._episodes))["reward"]) - 1
            columns = map(np.stack, zip(*self._rows, strict=True))
            names = ("observation", "action", "reward", "discount")
            self._episodes[next(self._numbers)] = dict(zip(names, columns, strict=True))

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        if self._batches is None:
            self._batches = self._start_loader()
        obs, *_, next_obs = next(self._batches)
        return obs.numpy(), next_obs.numpy()

    def _start_loader(self) -> Iterator[Any]:
        """Workers are forked with the episodes held now, and each draws from its own share."""
        from torch.utils import data

        transitions = self._draw

        class Transitions(data.IterableDataset):
            def __iter__(self) -> Iterator[tuple[np.ndarray, ...]]:
                worker = data.get_worker_info()
                return transitions(slice(worker.id, None, worker.num_workers) if worker else slice(None))

        options = {"num_workers": self._workers, "multiprocessing_context": "fork"} if self._workers else {}
        return iter(data.DataLoader(Transitions(), self._workload.batch_size, **options))

    def _draw(self, share: slice) -> Iterator[tuple[np.ndarray, ...]]:
        episodes, n = list(self._episodes.values())[share], self._workload.nstep
        while True:
            episode = random.choice(episodes)
            t = random.randrange(len(episode["reward"]) - n)
            reward, discount = np.zeros(1, "f"), np.ones(1, "f")
            for i in range(t + 1, t + n + 1):
                reward += discount * episode["reward"][i]
                discount *= DISCOUNT * episode["discount"][i]
            observations = episode["observation"]
            yield observations[t], episode["action"][t + 1], reward, discount, observations[t + n]
