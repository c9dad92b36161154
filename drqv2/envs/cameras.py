"""Renders through cached cameras, since building one takes longer than rendering an image on a GPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from drqv2.envs.absl_logging import quiet_logging
from drqv2.envs.contexts import free_contexts, use_context
from drqv2.envs.interface import VIDEO_SIZE
from drqv2.envs.scenes import Scene, draw_scenes
from drqv2.envs.simulator import Camera, FatalError
from drqv2.errors import UserError


class Cameras:
    """The cameras of one compiled model. They share its GL context, which `physics.free()` releases."""

    def __init__(self, physics: Any, image_size: int) -> None:
        self._physics = physics
        self._cache: dict[tuple[int | str, int], Camera] = {}
        self._resize_framebuffer(max(image_size, VIDEO_SIZE))

    def check(self, camera: int | str) -> None:
        model = self._physics.model
        names = [model.id2name(index, "camera") for index in range(model.ncam)]
        if isinstance(camera, bool) or (camera not in names and camera not in range(model.ncam)):
            choices = ", ".join(f"{index} ({name})" for index, name in enumerate(names))
            raise UserError(f"camera={camera!r} is not one of this task's cameras: {choices}")

    def render(self, camera: int | str, size: int, scenes: Sequence[Scene] = ()) -> np.ndarray:
        def draw(size: int, **flags: bool) -> np.ndarray:
            view = self._view(camera, size)
            use_context(self._physics)
            return view.render(render_flag_overrides=flags).copy()  # the camera reuses its buffer

        self._view(camera, size)  # it may replace the context, in which a scene keeps textures
        return draw_scenes(scenes, self._physics, draw, size) if scenes else draw(size)

    def _view(self, camera: int | str, size: int) -> Camera:
        if (camera, size) not in self._cache:
            if size > self._physics.model.vis.global_.offwidth:
                self._resize_framebuffer(size)
            try:
                with quiet_logging():
                    self._cache[camera, size] = Camera(self._physics, size, size, camera)
            except FatalError as error:
                raise UserError(
                    f"MuJoCo cannot set up rendering ({error}); the usual cause is too little memory, "
                    "on the card or under ulimit -v"
                ) from error
        return self._cache[camera, size]

    def _resize_framebuffer(self, size: int) -> None:
        settings = self._physics.model.vis.global_
        settings.offwidth = settings.offheight = size
        free_contexts(self._physics)  # they were made for the old size
