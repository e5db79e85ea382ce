"""A loss for depth maps that ignores their scale and shift, and skips pixels with no measurement.

Each prediction is aligned to its truth by its own regression, and the loss is what is left.
"""

import torch

import anyols


def aligned_loss(depth, truth):
    """Both have shape (images, height, width). The truth is NaN where it is unknown."""
    known = truth.isfinite()
    return anyols.fit(depth.flatten(1)[..., None], truth.flatten(1), weights=known.flatten(1)).mse.mean()


# Made-up scenes, each measured in its own units, with a third of the pixels missing.
torch.manual_seed(0)
images = torch.nn.functional.avg_pool2d(torch.randn(16, 3, 36, 36), 5, stride=1) * 5
scene = images[:, 0] - images[:, 1].abs() + 0.5 * images[:, 2]
truth = scene * torch.rand(16, 1, 1).add(0.5) + 100 * torch.rand(16, 1, 1)
truth[torch.rand_like(truth) < 1 / 3] = torch.nan

model = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 1), torch.nn.ReLU(), torch.nn.Conv2d(16, 1, 1))
optimiser = torch.optim.Adam(model.parameters(), lr=1e-2)
for step in range(201):
    loss = aligned_loss(model(images)[:, 0], truth)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    if step % 50 == 0:
        print(f"step {step:3}: loss {loss.item():.5f}")
