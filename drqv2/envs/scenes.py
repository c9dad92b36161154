"""Wrappers that change how a DeepMind Control task looks, and nothing else. Each draws once an episode.

They are of the same kinds as the DMControl Generalization Benchmark's scenes, but not the same pixels.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from drqv2.envs.backgrounds import find_clips, generated_clip, play_clip
from drqv2.envs.contexts import use_context
from drqv2.envs.interface import VIDEO_SIZE, Environment, Step
from drqv2.envs.wrappers import Wrapper
from drqv2.errors import UserError

Override = tuple[np.ndarray, Any]  # a view of the model or its data, and the value to draw with
Draw = Callable[..., np.ndarray]  # takes a size, and MuJoCo's render flags by name

_PLANE, _HEIGHT_FIELD, _SKYBOX = 0, 1, 2  # MuJoCo's types of geom, and of texture
_BODY_MATERIALS = ("self", "skin")  # the suite's and the dog's; a manipulation task's arm has several
_FLOORS = ("grid", "groundplane")  # the names of both the texture and the material
_BACKDROP = "background"  # the same for the wall that hides the manipulator's and the stacker's sky
_USUAL_FIELD_OF_VIEW = 45
_LITTLE_SKY = 0.05  # of the image
_SKY, _FLOOR = np.array([0.4, 0.6, 0.8]), np.array([0.1, 0.2, 0.3])  # every task's upper and darker colours


class Scene(Wrapper):
    """Takes part in the task's own rendering, so wrappers see its result whatever their order."""

    def __init__(self, env: Environment) -> None:
        super().__init__(env)
        task: Any = env
        while hasattr(task, "env"):
            task = task.env
        if not hasattr(task, "scenes"):
            raise UserError(f"{type(self).__name__} is a scene, and scenes need a DeepMind Control task")
        task.scenes.append(self)

    def overrides(self, physics: Any) -> Iterator[Override]:
        """Yield what to change while one image is drawn. The physics never sees it."""
        yield from ()

    def _checked(self, key: str, value: Any, most: float) -> float:
        if isinstance(value, bool) or not (isinstance(value, int | float) and 0 <= value <= most):
            raise UserError(f"{type(self).__name__}'s {key} must be between 0 and {most}, not {value!r}")
        return value


def draw_scenes(scenes: Sequence[Scene], physics: Any, draw: Draw, size: int) -> np.ndarray:
    with _overridden(each for scene in scenes for each in scene.overrides(physics)):
        videos = [scene for scene in scenes if isinstance(scene, VideoBackground)]
        return videos[-1].compose(physics, draw, size) if videos else draw(size)


@contextmanager
def _overridden(overrides: Iterable[Override]) -> Iterator[None]:
    with ExitStack() as undo:
        for array, value in overrides:
            undo.callback(np.copyto, array, array.copy())
            array[...] = value
        yield


class RandomColors(Scene):
    """Adds normal noise of this `deviation` to each colour channel of the body, the sky and the floor."""

    unsaved_attributes = ("_painted",)

    def __init__(self, env: Environment, deviation: float = 0.1) -> None:
        super().__init__(env)
        self.deviation = self._checked("deviation", deviation, 1)
        self._noise = np.zeros((3, 3))
        self._painted: Any = None  # the contexts that have this episode's textures

    def begin_episode(self) -> None:
        self._noise, self._painted = self.rng.normal(0, self.deviation, (3, 3)), None

    def overrides(self, physics: Any) -> Iterator[Override]:
        model = physics.model
        body, sky, floor = self._noise
        sky, floor = np.clip(_SKY + sky, 0, 1) / _SKY, np.clip(_FLOOR + floor, 0, 1) - _FLOOR
        if self._painted is not physics.contexts:
            self._painted = physics.contexts
            levels = np.arange(256)[:, None]
            for index in range(model.ntex):
                name = model.id2name(index, "texture")
                if model.tex_type[index] == _SKYBOX or name == _BACKDROP:  # the stars stay white
                    _upload(physics, index, np.where(levels < 255, levels * sky, levels))
                elif name in _FLOORS:
                    _upload(physics, index, levels + 255 * floor)
        for index in range(model.nmat):
            if (name := model.id2name(index, "material")) in _BODY_MATERIALS or name.endswith("_gray"):
                yield model.mat_rgba[index, :3], np.clip(model.mat_rgba[index, :3] + body, 0, 1)
        for terrain in np.flatnonzero(model.geom_type == _HEIGHT_FIELD):
            yield model.geom_rgba[terrain, :3], np.clip(model.geom_rgba[terrain, :3] + floor, 0, 1)


def _upload(physics: Any, index: int, table: np.ndarray) -> None:
    """Give the renderer a texture with its colours looked up in a (256, 3) table. The model is kept."""
    from mujoco import mjr_uploadTexture

    model = physics.model
    width, height, start = int(model.tex_width[index]), int(model.tex_height[index]), model.tex_adr[index]
    texture = model.tex_data[start : start + 3 * width * height].reshape(height, width, 3)
    original = texture.copy()
    for colour, levels in enumerate(np.clip(table.T.round(), 0, 255).astype(np.uint8)):
        texture[..., colour] = Image.fromarray(original[..., colour]).point(levels.tolist())
    use_context(physics)
    with physics.contexts.gl.make_current() as executor:
        executor.call(mjr_uploadTexture, model.ptr, physics.contexts.mujoco.ptr, index)
    texture[...] = original


class RotateCamera(Scene):
    """Rolls the camera about its line of sight, by up to `degrees` either way."""

    def __init__(self, env: Environment, degrees: float = 90) -> None:
        super().__init__(env)
        self.degrees, self._angle = self._checked("degrees", degrees, 180), 0.0

    def begin_episode(self) -> None:
        self._angle = math.radians(self.rng.uniform(-self.degrees, self.degrees))

    def overrides(self, physics: Any) -> Iterator[Override]:
        for orientation in physics.data.cam_xmat.reshape(-1, 3, 3):
            yield orientation, orientation @ _rotation((0, 0, 1), self._angle)


class ShiftCamera(Scene):
    """Turns the camera by `degrees` in a random direction, which moves the body toward the image's edge.

    A camera whose field of view is not 45 degrees turns by as much as moves its image equally far.
    """

    def __init__(self, env: Environment, degrees: float = 7) -> None:
        super().__init__(env)
        self.degrees, self._direction = self._checked("degrees", degrees, 45), 0.0

    def begin_episode(self) -> None:
        self._direction = self.rng.uniform(0, 2 * math.pi)

    def overrides(self, physics: Any) -> Iterator[Override]:
        axis = (math.cos(self._direction), math.sin(self._direction), 0)
        reach = math.tan(math.radians(self.degrees)) / math.tan(math.radians(_USUAL_FIELD_OF_VIEW / 2))
        angles = np.arctan(reach * np.tan(np.radians(physics.model.cam_fovy / 2)))
        for orientation, angle in zip(physics.data.cam_xmat.reshape(-1, 3, 3), angles, strict=True):
            yield orientation, orientation @ _rotation(axis, angle)


def _rotation(axis: tuple[float, float, float], angle: float) -> np.ndarray:
    """Rodrigues' formula. The axis is in the frame of a camera, which looks along -z."""
    cross = np.cross(np.eye(3), axis)
    return np.eye(3) + math.sin(angle) * cross + (1 - math.cos(angle)) * cross @ cross


class VideoBackground(Scene):
    """Plays a clip behind the body, a frame a step.

    Args:
        floor: Whether the floor stays. Where it fills the view, the clip shows through it.
        folder: Videos or images, at any depth. Without one, the clips are generated.
    """

    unsaved_attributes = ("_files", "_clip", "_image", "_frames_due")

    def __init__(self, env: Environment, floor: bool = True, folder: str | Path | None = None) -> None:
        super().__init__(env)
        if floor not in (True, False):
            raise UserError(f"VideoBackground's floor must be true or false, not {floor!r}")
        self.floor, self._files = floor, None if folder is None else find_clips(folder)
        self._clip: Any = None
        self._frames_due = 0  # a clip is decoded only when it is drawn
        self._start(0)

    def begin_episode(self) -> None:
        self._start(int(self.rng.integers(2**63)))

    def step(self, action: np.ndarray) -> Step:
        self._frames_due += 1
        return super().step(action)

    def overrides(self, physics: Any) -> Iterator[Override]:
        return _hiding(physics.model, (_BACKDROP,) if self.floor else (_BACKDROP, *_FLOORS))

    def compose(self, physics: Any, draw: Draw, size: int) -> np.ndarray:
        """Draw the task over the clip's current frame."""
        while self._frames_due:
            self._image, self._frames_due = next(self._clip), self._frames_due - 1
        behind = np.asarray(Image.fromarray(self._image).resize((size, size), Image.Resampling.BICUBIC))
        on_black, sky = draw(size, skybox=False), _uncovered(draw, size)
        image = on_black + sky * behind
        if self.floor and (through := 0.5 * (1 - sky.mean() / _LITTLE_SKY)) > 0:
            with _overridden(_hiding(physics.model, _FLOORS)):
                image += through * (_uncovered(draw, size) - sky) * (behind.astype(float) - on_black)
        return np.clip(image, 0, 255).astype(np.uint8)

    def close(self) -> None:
        self._clip.close()
        super().close()

    def _start(self, seed: int) -> None:
        if self._clip:
            self._clip.close()
        clip = partial(play_clip, self._files) if self._files else generated_clip
        self._clip, self._frames_due = clip(np.random.default_rng(seed), self.frame_shape[0]), 1


def _hiding(model: Any, materials: Sequence[str]) -> Iterator[Override]:
    """Make the planes of these materials transparent. A terrain counts as a floor."""
    for index in np.flatnonzero(np.isin(model.geom_type, (_PLANE, _HEIGHT_FIELD))):
        material = model.geom_matid[index]
        if (model.id2name(material, "material") if material >= 0 else _FLOORS[0]) in materials:
            yield model.geom_rgba[index], 0


def _uncovered(draw: Draw, size: int) -> np.ndarray:
    """The share of each pixel that no geom covers. Labels have hard edges, so they are drawn larger."""
    scale = 2 if 2 * size <= VIDEO_SIZE else 1
    labels = draw(scale * size, segment=True, idcolor=True, skybox=False)
    return (~labels.any(axis=-1)).reshape(size, scale, size, scale, 1).mean(axis=(1, 3))


def has_folder(node: Mapping[str, Any]) -> bool:
    """Whether a config's wrapper is a `VideoBackground` with a folder."""
    is_video = node["_target_"] in ("drqv2.envs.VideoBackground", f"{__name__}.VideoBackground")
    return is_video and node.get("folder") is not None


def _node(wrapper: type, **keys: Any) -> dict[str, Any]:
    return {"_target_": f"drqv2.envs.{wrapper.__name__}", **keys}


SCENES = {
    "color_easy": _node(RandomColors, deviation=0.1),
    "color_hard": _node(RandomColors, deviation=0.2),
    "rotate_easy": _node(RotateCamera, degrees=90),
    "rotate_hard": _node(RotateCamera, degrees=180),
    "shift_easy": _node(ShiftCamera, degrees=7),
    "shift_hard": _node(ShiftCamera, degrees=10),
    "video_easy": _node(VideoBackground, floor=True),
    "video_hard": _node(VideoBackground, floor=False),
}
"""The wrapper that each name in `eval_conditions` stands for, as a config would give it."""
