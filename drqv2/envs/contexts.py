"""Keeps each environment in its own OpenGL context.

A thread has one current context. Gymnasium draws in whichever that is, dm_control trusts its own record of
it, and both, like `mujoco.Renderer`, may free another environment's textures when they are collected.
"""

from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any
from weakref import ProxyTypes

_MOST_PARTS = 300


def find_parts(env: Any) -> list[Any]:
    """Return `env` and the objects that it holds, nearest first. They include its simulator and renderer."""
    parts = {id(env): env}
    for part in (queue := [env]):
        for each in getattr(part, "__dict__", {}).values():
            kind = type(each)
            is_plain = kind.__module__ in ("builtins", "numpy") or kind in ProxyTypes
            if is_plain or issubclass(kind, type | ModuleType | FunctionType) or id(each) in parts:
                continue
            parts[id(each)] = each
            if len(queue) < _MOST_PARTS:
                queue.append(each)
    return list(parts.values())


def renderers(parts: Iterable[Any]) -> list[Any]:
    """Return those that own a context: dm_control's `Physics`, Gymnasium's renderer and MuJoCo's."""
    marks = {"_contexts_lock", "_viewers", "_mjr_context"}
    return [part for part in parts if marks & getattr(part, "__dict__", {}).keys()]


def use_context(renderer: Any) -> None:
    """Make the renderer's context current, if it has made one."""
    if contexts := getattr(renderer, "_contexts", None):
        with contexts.gl.make_current() as executor:
            executor.call(contexts.gl._platform_make_current)
    elif viewer := getattr(renderer, "viewer", None):
        viewer.make_context_current()
    elif context := getattr(renderer, "_gl_context", None):
        context.make_current()


def free_contexts(renderer: Any) -> None:
    """Free a `Physics`' or a Gymnasium renderer's contexts. It makes new ones if it draws again."""
    use_context(renderer)
    if getattr(renderer, "_contexts", None):
        renderer._free_rendering_contexts()
    elif getattr(renderer, "_viewers", None):
        for viewer in renderer._viewers.values():
            viewer.make_context_current()
            viewer.con.free()
        renderer.close()
        renderer.viewer, renderer._viewers = None, {}
