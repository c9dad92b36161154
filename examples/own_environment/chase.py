"""An environment without MuJoCo: steer a dot onto a target. It needs no base class."""

import numpy as np
from gymnasium.spaces import Box


class Chase:
    action_space = Box(-0.08, 0.08, (2,))

    def __init__(self, size: int = 56, radius: float = 0.1) -> None:
        self.radius = radius
        self.pixels = np.stack(np.meshgrid(*[np.linspace(0, 1, size)] * 2), axis=-1)

    def reset(self, *, seed: int) -> tuple[dict, dict]:
        # Everything random comes from the seed, which is what makes a resume exact.
        self.dot, self.target = np.random.default_rng(seed).uniform(0.1, 0.9, (2, 2))
        self.steps = 0
        return self.observe(), {}

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict]:
        self.dot = np.clip(self.dot + action, 0, 1)
        self.steps += 1
        distance = float(np.linalg.norm(self.dot - self.target))
        return (
            self.observe(),
            max(0, 1 - 2 * distance),
            False,
            self.steps == 40,
            {"is_success": distance < self.radius},
        )

    def observe(self) -> dict:
        image = np.zeros((*self.pixels.shape[:2], 3), np.uint8)
        for colour, centre in enumerate((self.target, self.dot)):
            image[np.linalg.norm(self.pixels - centre, axis=-1) < self.radius, colour] = 255
        return {"image": image, "position": self.dot}
