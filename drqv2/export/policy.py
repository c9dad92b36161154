"""A greedy policy as an ONNX or torch.export file, which runs without this package."""

import copy
import io
import json
import logging
import warnings
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from drqv2.build.environment import env_spec
from drqv2.envs import Observation
from drqv2.errors import UserError
from drqv2.evaluation.policy import Policy
from drqv2.runs.conventions import conventions
from drqv2.runs.files import check_writable, replacing

log = logging.getLogger(__name__)

_TOLERANCE = 1e-4  # on noise, which a trained encoder magnifies more than it does real images
Inputs = dict[str, np.ndarray]
Exported = tuple[bytes, Callable[[Inputs], np.ndarray]]  # the file, and a function that runs it


class _Greedy(nn.Module):
    def __init__(self, agent: Any) -> None:
        super().__init__()
        self.agent = copy.deepcopy(agent).to(memory_format=torch.contiguous_format).requires_grad_(False)
        for name in dict(agent.named_children()).keys() - agent.policy_state_dict().keys():
            if getattr(agent, name).state_dict():  # the critic would be most of the file
                delattr(self.agent, name)

    def forward(self, obs: Tensor, proprio: Tensor | None = None) -> Tensor:
        return self.agent.mean_action(obs) if proprio is None else self.agent.mean_action(obs, proprio)


def export_policy(policy: Policy, path: Path) -> None:
    """Write `path`, after checking its actions against the policy's at two other batch sizes."""
    if (export := {".onnx": _as_onnx, ".pt2": _as_pt2}.get(path.suffix.lower())) is None:
        raise UserError(f"policy={path} must end in .onnx or .pt2")
    if not (isinstance(policy.agent, nn.Module) and hasattr(policy.agent, "mean_action")):
        raise UserError(f"exporting needs a mean_action method, which {type(policy.agent).__name__} lacks")
    check_writable(path.parent)
    example = {name: torch.from_numpy(array) for name, array in _random_inputs(policy, 2).items()}
    batch = torch.export.Dim("batch", min=1)
    with warnings.catch_warnings(action="ignore"):
        try:
            program = torch.export.export(
                _Greedy(policy.agent).eval(),
                tuple(example.values()),
                dynamic_shapes={name: {0: batch} for name in example},
            )
        except Exception as error:  # the tracer's failures have no common type
            raise UserError(f"torch.export cannot trace this policy: {str(error).splitlines()[0]}") from error
        for module in program.graph_module.modules():
            for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
                node.meta.pop("stack_trace", None)  # it has the user's paths, and lines of their code
        contents, run = export(program, list(example), _metadata(policy))

    for size in (1, 19):
        inputs = _random_inputs(policy, size)
        rows = zip(*inputs.values(), strict=True)
        expected = [policy(Observation(*row) if len(row) > 1 else row[0]) for row in rows]
        if not (error_size := np.abs(run(inputs) - expected).max()) <= _TOLERANCE:
            raise UserError(
                f"the exported actions differ from the policy's by {error_size:.2g}, so {path} is not written"
            )
    with replacing(path) as file:
        file.write(contents)


def _metadata(policy: Policy) -> dict[str, Any]:
    config, spec = policy.config, env_spec(policy.config)
    return {
        "task": config.task_name,
        "frame": policy.frame,
        "obs_shape": list(config.obs_shape),
        "obs_layout": "uint8 (batch, channels, height, width); the channels run over the stack, oldest image "
        "first, then the cameras, then RGB; after a reset, the first image fills the stack",
        "frame_stack": config.frame_stack,
        "action_repeat": config.action_repeat,
        "camera": conventions(config.values)["camera"],
        "proprio": config.proprio,
        "proprio_layout": "float32 (batch, proprio_dim): the observations that proprio names, flattened, in "
        "that order; true means all that are not images, in the order of their names",
        "proprio_dim": spec.proprio_dim,
        "action_layout": f"float32 (batch, {spec.action_shape[0]}), each from -1 to 1; the simulator takes "
        "action_low + (action_high - action_low) * (action + 1) / 2",
        **_action_bounds(policy),
    }


def _action_bounds(policy: Policy) -> dict[str, list[float]]:
    try:
        with closing(policy.make_env()) as env:
            low, high = cast(Any, env).action_bounds
    except UserError as error:  # a policy is often exported where its simulator cannot start
        log.warning(f"the file has no action_low or action_high, because {error}")
        return {}
    return {"action_low": low.tolist(), "action_high": high.tolist()}


def _random_inputs(policy: Policy, size: int) -> Inputs:
    random, proprio_dim = np.random.default_rng(size), env_spec(policy.config).proprio_dim
    inputs: Inputs = {"obs": random.integers(256, size=(size, *policy.config.obs_shape), dtype=np.uint8)}
    return inputs | (
        {"proprio": random.standard_normal((size, proprio_dim), np.float32)} if proprio_dim else {}
    )


def _as_pt2(program: Any, names: list[str], metadata: dict[str, Any]) -> Exported:
    torch.export.save(program, file := io.BytesIO(), extra_files={"metadata.json": json.dumps(metadata)})
    module = torch.export.load(io.BytesIO(file.getvalue())).module()
    return file.getvalue(), lambda inputs: module(*map(torch.from_numpy, inputs.values())).numpy()


def _remove_notes(message: Any) -> None:
    """Clear what the converter notes about the source code, at every depth of an ONNX model."""
    for field, value in message.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type:
            for each in [value] if hasattr(value, "ListFields") else value:
                _remove_notes(each)


def _as_onnx(program: Any, names: list[str], metadata: dict[str, Any]) -> Exported:
    try:
        import onnx
        import onnxruntime
        import onnxscript  # noqa: F401 (torch's exporter needs it)
    except ModuleNotFoundError as error:
        raise UserError("ONNX needs the onnx extra, or: pip install onnx onnxscript onnxruntime") from error

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it warns that torchvision is not installed
    converted: Any = torch.onnx.export(program, input_names=names, output_names=["action"], verbose=False)
    _remove_notes(model := converted.model_proto)
    onnx.helper.set_model_props(
        model, {k: v if isinstance(v, str) else json.dumps(v) for k, v in metadata.items()}
    )
    session = onnxruntime.InferenceSession(contents := model.SerializeToString())
    return contents, lambda inputs: session.run(None, inputs)[0]
