"""The pretend card refuses what CUDA does, and what would make a real card's results depend on timing.

The tests without `pretend=True` run on a real card too, which checks the model against it.
"""

import copy
import io
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import torch

from replay.system.child import Child
from tests.pretend_card import Hazard, any_card

on_any_card, on_pretend_card = pytest.mark.cuda, pytest.mark.cuda(pretend=True)


def ones():
    return torch.ones(4, device="cuda")


def captured(function):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        return graph, function()


def saved_and_loaded(tensor, **options):
    torch.save(tensor, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **options)


@on_any_card
def test_a_tensor_is_where_cuda_would_put_it():
    layer = torch.nn.Linear(4, 2).to("cuda")
    layer(ones())[:1].sum().backward()
    on_card = [layer.weight, layer.weight.grad, ones()[1:] * torch.tensor(2), copy.deepcopy(ones())]
    on_card += [torch.tensor([1], device="cuda"), torch.ones(1).to(ones()), saved_and_loaded(ones())]
    on_card += [torch.zeros_like(torch.ones(1), device="cuda"), ones().new_zeros(1), ones().double()]
    on_host = [ones().cpu(), torch.zeros_like(ones(), device="cpu"), torch.ones(4).copy_(ones())]
    on_host += [saved_and_loaded(ones(), map_location="cpu")]
    assert [str(each.device) for each in on_card + on_host] == ["cuda:0"] * 10 + ["cpu"] * 4


@on_any_card
@pytest.mark.parametrize(
    "mistake",
    [
        lambda: ones() + torch.ones(4),
        lambda: torch.tensor(1.0).add_(ones().sum()),
        lambda: torch.nn.Linear(4, 2)(ones()),
        lambda: torch.ones(4)[ones().long()],
        lambda: torch.rand(4, device="cuda", generator=torch.Generator()),
        lambda: ones().numpy(),
        lambda: np.asarray(ones()),
    ],
)
def test_devices_cannot_be_mixed(mistake):
    with pytest.raises((RuntimeError, TypeError), match=r"device"):
        mistake()


HOST_WAITS = [lambda x: x[0].item(), lambda x: x.cpu(), lambda x: x.tolist(), lambda x: x[x > 0]]
HOST_WAITS += [lambda x: x.nonzero(), lambda x: x.copy_(torch.ones(4)), lambda x: torch.cuda.synchronize()]


@on_pretend_card
@pytest.mark.parametrize("wait", HOST_WAITS)
def test_the_host_cannot_wait_in_a_capture_or_in_debug_mode(wait):
    tensor = ones()
    with pytest.raises(RuntimeError, match="captur"):
        captured(lambda: wait(tensor))
    torch.cuda.set_sync_debug_mode("error")
    with pytest.raises(RuntimeError, match="synchronizing"):
        wait(tensor)


@on_any_card
def test_a_capture_runs_nothing_and_a_replay_runs_no_python():
    total, on_host, numbers = ones(), torch.tensor(2.0), [10]
    graph, doubled = captured(lambda: total.add_(on_host + numbers.pop()) * 2)
    assert total.tolist() == [1] * 4
    on_host.fill_(5)
    graph.replay()
    graph.replay()
    assert (total.tolist(), doubled.tolist()) == ([25] * 4, [50] * 4)


@on_any_card
def test_the_card_has_its_own_generator_which_replays_advance():
    torch.manual_seed(0)
    cpu_state, expected = torch.get_rng_state(), [torch.rand(4, device="cuda").tolist() for _ in range(2)]
    assert torch.get_rng_state().equal(cpu_state) and expected[0] not in (expected[1], torch.rand(4).tolist())
    torch.manual_seed(0)
    graph, drawn = captured(lambda: torch.rand(4, device="cuda"))
    assert [(graph.replay(), drawn.tolist())[1] for _ in range(2)] == expected


@on_pretend_card
def test_a_graph_keeps_no_memory_but_its_own():
    inputs = [ones()]
    graph, output = captured(lambda: inputs[0] * 2)
    assert output.isnan().all()
    inputs[0] = ones()
    with pytest.raises(Hazard, match="freed"):
        graph.replay()


@on_pretend_card
@pytest.mark.parametrize(
    ("first", "second"), [(torch.neg_, torch.neg), (torch.neg, torch.neg_), (torch.neg_, torch.neg_)]
)
def test_two_streams_share_memory_only_after_a_wait(first, second):
    tensor, side = ones(), torch.cuda.Stream()
    torch.cuda.synchronize()
    first(tensor)
    with torch.cuda.stream(side), pytest.raises(Hazard, match="without waiting"):
        second(tensor)
    side.wait_event(torch.cuda.current_stream().record_event())
    with torch.cuda.stream(side):
        second(tensor)


@on_pretend_card
@pytest.mark.parametrize("cure", ["none", "record_stream", "wait"])
def test_freed_memory_is_reused_at_once_on_its_own_stream(cure):
    tensor, own, side = ones(), torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(own)
    with torch.cuda.stream(side):
        tensor.sum()
    if cure == "record_stream":
        tensor.record_stream(side)
    if cure == "wait":
        own.wait_stream(side)
    del tensor
    if cure == "none":
        with pytest.raises(Hazard, match="record_stream"):
            ones()
    assert ones().sum() == 4


@on_pretend_card
def test_a_copy_of_pinned_memory_lasts_until_the_host_waits():
    pinned, pageable = torch.zeros(4, pin_memory=True), torch.zeros(4)
    pinned.copy_(ones(), non_blocking=True)
    assert pinned.isnan().all()
    torch.cuda.synchronize()
    assert pinned.tolist() == [1] * 4

    pageable.to("cuda", non_blocking=True)
    pageable += 1
    torch.cuda.synchronize()
    pinned.to("cuda", non_blocking=True)
    pinned += 1
    with pytest.raises(Hazard, match="pinned memory changed"):
        torch.cuda.synchronize()


@on_pretend_card
def test_memory_stays_registered_while_it_is_copied():
    host, runtime = torch.zeros(4), torch.cuda.cudart()
    assert runtime.cudaHostRegister(host.data_ptr(), host.nbytes, 0) == 0 and host.is_pinned()
    host.to("cuda", non_blocking=True)
    with pytest.raises(Hazard, match="unpinned"):
        runtime.cudaHostUnregister(host.data_ptr())


@on_pretend_card
def test_a_failed_registration_fails_the_next_kernel_too(card):
    card.can_pin, host = False, torch.zeros(4)
    with pytest.raises(RuntimeError, match="CUDA error"):
        host.pin_memory()
    assert torch.cuda.cudart().cudaHostRegister(host.data_ptr(), host.nbytes, 0) != 0
    tensor = host.to("cuda")
    with pytest.raises(RuntimeError, match="earlier call"):
        tensor + 1
    assert (tensor + 1).sum() == 4


@on_pretend_card
def test_the_card_has_a_size(card):
    card.size = card.used + 1000
    first = torch.empty(600, dtype=torch.uint8, device="cuda")
    assert torch.cuda.mem_get_info() == (400, card.size)
    with pytest.raises(torch.OutOfMemoryError):
        first.clone()
    del first
    assert torch.cuda.mem_get_info()[0] == 400
    torch.cuda.empty_cache()
    assert torch.cuda.mem_get_info()[0] >= 1000
    assert torch.empty(1000, dtype=torch.uint8, device="cuda").is_cuda


@on_any_card
def test_a_thread_has_the_card_and_a_current_stream_of_its_own():
    with ThreadPoolExecutor() as pool, torch.cuda.stream(torch.cuda.Stream()):
        assert pool.submit(ones).result().is_cuda
        assert pool.submit(torch.cuda.current_stream).result() == torch.cuda.default_stream()


@on_any_card
@pytest.mark.slow
def test_a_child_has_the_card_and_imports_torch_only_if_it_uses_it():
    questions = "'torch' in __import__('sys').modules, str(__import__('torch').ones(1, device='cuda').device)"
    with closing(Child("a worker", eval, questions)) as child:
        child.submit("__getitem__", slice(None))
        assert [child.result(), child.result()] == [None, (False, "cuda:0")]


def test_the_card_leaves_nothing_behind():
    def process_state():
        variables = subprocess.check_output("env")
        modes = torch._C._len_torch_function_stack(), torch._C._len_torch_dispatch_stack()
        return variables, modes, list(sys.path), dict(vars(torch.cuda)), threading.Thread.start

    with any_card():  # the first use imports modules
        ones()
    before = process_state()
    with any_card():
        assert ones().is_cuda
    assert process_state() == before
