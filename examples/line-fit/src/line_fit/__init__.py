"""Fit y = 3x + 1 on the best device."""

import torch


def main() -> None:
    kinds = [kind for kind in ("cuda", "xpu") if hasattr(torch, kind)]
    kinds = [kind for kind in kinds if getattr(torch, kind).is_available()]
    device = (*kinds, "mps" if torch.backends.mps.is_available() else "cpu")[0]
    x = torch.linspace(-1, 1, 64, device=device)
    weights = torch.zeros(2, device=device, requires_grad=True)
    for _ in range(200):
        loss = (weights[0] * x + weights[1] - (3 * x + 1)).square().mean()
        (gradient,) = torch.autograd.grad(loss, weights)
        weights.data -= 0.3 * gradient
    slope, offset = weights.tolist()
    print(f"On {device}, torch {torch.__version__} learned y = {slope:.2f}x + {offset:.2f}")
