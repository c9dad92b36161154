"""Each fast part against the plain way of computing it."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

from drqv2.agent import Adam, Encoder, RandomShift, linear, minimize, stack_channels
from drqv2.agent.augmentation import for_each_view, padded_crop
from drqv2.agent.noise import entropy, log_probability, noisy
from drqv2.errors import UserError


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("stack", [1, 3])
def test_stacked_frames_become_channels_oldest_first_in_a_copy(stack):
    frames = torch.randint(256, (2, stack, 5, 7, 3)).byte()
    obs = stack_channels(frames)
    assert obs.equal(frames.permute(0, 1, 4, 2, 3).flatten(1, 2))
    assert obs.is_contiguous(memory_format=torch.channels_last)
    assert obs.data_ptr() != frames.data_ptr()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("pad", [0, 4])
def test_every_crop_is_a_window_of_the_padded_image(pad, layout):
    corners = torch.cartesian_prod(*[torch.arange(2 * pad + 1)] * 2)
    images = torch.randint(256, (len(corners), 6, 3, 11)).byte().contiguous(memory_format=layout)
    padded = functional.pad(images.float(), [pad] * 4, mode="replicate")
    windows = [image[:, y : y + 3, x : x + 11] for image, (y, x) in zip(padded, corners, strict=True)]
    assert padded_crop(images, corners, pad).equal(torch.stack(windows).byte())


def test_shifts_are_uniform_over_the_81_offsets():
    images = torch.arange(81).byte().view(1, 1, 9, 9).expand(8100, 1, 9, 9)
    counts = RandomShift()(images)[:, 0, 4, 4].bincount(minlength=81)
    assert 60 < counts.min() <= counts.max() < 140


@pytest.mark.parametrize(("size", "layers"), [(84, 4), (15, 4), (16, 4), (33, 2), (3, 1)])
def test_the_encoder_follows_the_image_size(size, layers):
    encoder = Encoder((3, size, size + 1), channels=4, layers=layers)
    obs = torch.randint(256, (19, 3, size, size + 1)).byte()
    features = encoder(obs)
    assert features.shape == (19, encoder.repr_dim)
    torch.testing.assert_close(features, encoder.convnet(obs / 255 - 0.5).relu().flatten(1))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Encoder((9, 14, 14)), "at least 15"),
        (lambda: Encoder((9, 84, 84), layers=0), "agent.encoder.layers must be"),
        (lambda: RandomShift(-1), "agent.augmentation.pad must be"),
    ],
)
def test_bad_sizes_are_refused(build, message):
    with pytest.raises(UserError, match=message):
        build()


@pytest.fixture
def fast_linear(monkeypatch):
    """oneDNN runs on any x86 CPU, though it is chosen only where it is faster."""
    if not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")
    monkeypatch.setattr(linear, "HAS_ONEDNN", True)
    monkeypatch.setattr(linear, "MIN_MULTIPLICATIONS", 0)
    return linear.Linear(37, 5)


def test_linear_has_the_values_and_gradients_of_torchs(fast_linear):
    layer, x = fast_linear, torch.randn(9, 37, requires_grad=True)
    assert "AffineMap" in layer(x).grad_fn.name()
    results = [
        (y, torch.autograd.grad(y.square().sum(), [x, layer.weight, layer.bias]))
        for y in (layer(x), functional.linear(x, layer.weight, layer.bias))
    ]
    torch.testing.assert_close(*results)


def test_torch_func_differentiates_through_linear(fast_linear):
    gradient = torch.func.grad(lambda x: fast_linear(x).sum())(torch.randn(9, 37))
    torch.testing.assert_close(gradient, fast_linear.weight.sum(0).expand(9, -1))


def test_adam_is_torchs_whatever_the_layout():
    ours = nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
    theirs = copy.deepcopy(ours)
    our_adam, their_adam = Adam(ours.parameters(), 0.01), torch.optim.Adam(theirs.parameters(), 0.01)
    for target in torch.randn(10, 108):
        minimize((ours.weight.flatten() - target).square().sum(), our_adam)
        their_adam.zero_grad()
        (theirs.weight.flatten() - target).square().sum().backward()
        their_adam.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_noise_is_clipped_and_the_gradient_ignores_the_bounds():
    mean = torch.full((1000,), 0.9, requires_grad=True)
    action = noisy(mean, 1.0, clip=0.3)
    assert action.min().item() == pytest.approx(0.6)
    assert action.max() == torch.tensor(1 - 1e-6)
    assert torch.autograd.grad(action.sum(), mean)[0].equal(torch.ones(1000))


def test_the_logged_densities_are_a_normals():
    action, mean, stddev = torch.randn(4, 3), torch.randn(4, 3), torch.tensor(0.4)
    normal = torch.distributions.Normal(mean, stddev)
    torch.testing.assert_close(log_probability(action, mean, stddev), normal.log_prob(action).sum(-1))
    torch.testing.assert_close(entropy(3, stddev), normal.entropy()[0].sum())


def test_each_view_is_shifted_on_its_own_and_its_stack_as_one():
    image = torch.randint(256, (1, 3, 12, 12), dtype=torch.uint8)
    shifted = for_each_view(RandomShift(), image.repeat(32, 6, 1, 1), views=2).unflatten(1, (3, 2, 3))
    assert (shifted == shifted[:, :1]).all()
    assert (shifted[:, 0, 0] != shifted[:, 0, 1]).flatten(1).any(1).sum() > 25
