"""Few-shot learning: train an embedding through a closed-form ridge head.

Each episode shows one example of each digit and asks for the labels of others. The test episodes use
held-out images of the same ten digits.
The data are scikit-learn's copy of the UCI optical digits set (Alpaydin and Kaynak, 1998).
"""

import torch
from sklearn.datasets import load_digits

from anyols.torch import RidgeHead

WAYS, SHOTS, QUERIES = 10, 1, 5

torch.manual_seed(0)
pixels, labels = (torch.tensor(a) for a in load_digits(return_X_y=True))
by_digit = torch.stack([pixels[labels == digit][:170] for digit in range(10)]).float() / 16
train, test = by_digit[:, :120], by_digit[:, 120:]

embed = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 64))
head = RidgeHead(1.0, learn_ridge=True)
support_labels = torch.eye(WAYS).repeat_interleave(SHOTS, dim=0)
query_labels = torch.arange(WAYS).repeat_interleave(QUERIES)


def scores(pool, episodes):
    """Class scores for the queries of a batch of episodes, each of which is its own regression."""
    picks = torch.rand(episodes, *pool.shape[:2]).argsort()[..., : SHOTS + QUERIES]
    features = embed(pool[torch.arange(WAYS)[:, None], picks])
    support, query = features[:, :, :SHOTS].flatten(1, 2), features[:, :, SHOTS:].flatten(1, 2)
    return head(support, support_labels[None], query)


@torch.no_grad()
def accuracy():
    return (scores(test, 2000).argmax(-1) == query_labels).float().mean()


before = accuracy()
optimiser = torch.optim.Adam([*embed.parameters(), *head.parameters()], lr=1e-3)
for _ in range(300):
    logits = 10 * scores(train, 32)
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), query_labels.repeat(32))
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
after = accuracy()

print(f"One-shot accuracy on held-out images: {before:.1%} untrained, {after:.1%} trained")
print(head)
