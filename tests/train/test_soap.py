import torch

from diffssr.train.soap import Soap


def remaining_error(make_optimizer, steps=300):
    """Least squares on inputs that are as strongly correlated as neighbouring pixels."""
    torch.manual_seed(0)
    inputs = torch.linalg.qr(torch.randn(12, 12)).Q * torch.logspace(0, -1, 12)
    weight, target = torch.zeros(6, 12, requires_grad=True), torch.randn(6, 12)
    optimizer = make_optimizer([weight])
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 0.1 * (1 - step / steps)
        optimizer.zero_grad()
        ((weight - target) @ inputs @ torch.randn(12, 32)).square().mean().backward()
        optimizer.step()
    return float((weight.detach() - target).square().mean())


def test_it_beats_adam_on_correlated_inputs():
    assert remaining_error(lambda weights: Soap(weights, 0)) < 0.01 * remaining_error(torch.optim.Adam)


def test_it_is_adamw_until_it_has_a_basis():
    torch.manual_seed(0)
    ours, theirs = (torch.ones(4, 2, 3, 3, requires_grad=True) for _ in range(2))
    optimizers = Soap([ours], 0.1), torch.optim.AdamW([theirs], betas=(0.95, 0.99), eps=1e-12, weight_decay=0.1)
    for gradient in torch.randn(5, 4, 2, 3, 3):
        ours.grad, theirs.grad = gradient, gradient
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = 0.05
            optimizer.step()
    assert torch.allclose(ours, theirs, atol=1e-5) and (ours - 1).abs().max() > 0.1


def test_a_new_basis_leaves_the_momentum_where_it_was():
    torch.manual_seed(0)
    weight, momentum = torch.zeros(4, 6, requires_grad=True), torch.zeros(4, 6)
    optimizer = Soap([weight], 0)
    for gradient in torch.randn(12, 4, 6):
        weight.grad = gradient
        optimizer.step()
        momentum.lerp_(weight.grad, 0.05)
    state = optimizer.state[weight]
    assert not torch.allclose(state["rows_basis"].abs(), torch.eye(4), atol=0.1)
    assert torch.allclose(state["rows_basis"] @ state["mean"] @ state["columns_basis"].T, momentum, atol=1e-5)
