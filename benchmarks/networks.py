"""The papers' small networks, trained plainly or with the DAN and DANN losses of skada."""

import copy
from contextlib import contextmanager

import numpy as np
import sklearn
import torch
from torch import nn

with sklearn.config_context():  # Importing skada changes scikit-learn's global settings.
    from skada.deep import DANLoss, DANNLoss
    from skada.deep.modules import GradientReversalLayer

HIDDEN, EMBEDDING = 50, 4
BATCH, MAX_EPOCHS, PATIENCE, VALIDATION_SHARE = 128, 40, 5, 0.1
# Of each adaptation loss. At 1, DANN's training is unstable.
ADAPTATION_WEIGHTS = {"DAN": 1.0, "DANN": 0.1}


class Network(nn.Module):
    """50 sigmoid units. The last `len(level_counts)` inputs are codes, and are embedded."""

    def __init__(self, rows, level_counts=()):
        super().__init__()
        self.n_numbers = rows.shape[1] - len(level_counts)
        self.embeddings = nn.ModuleList(nn.Embedding(count, EMBEDDING) for count in level_counts)
        self.hidden = nn.Linear(self.n_numbers + EMBEDDING * len(level_counts), HIDDEN)
        self.last = nn.Linear(HIDDEN, 2)

    def features(self, rows):
        codes = rows[:, self.n_numbers :].long()
        embedded = [table(codes[:, at]) for at, table in enumerate(self.embeddings)]
        return torch.sigmoid(self.hidden(torch.cat([rows[:, : self.n_numbers], *embedded], dim=1)))

    def forward(self, rows):
        return self.last(self.features(rows))

    def chances(self, rows):
        with torch.no_grad():
            return self(torch.tensor(rows, dtype=torch.float32)).softmax(dim=1).double().numpy()


@contextmanager
def _without_denormals():
    """DAN's kernels underflow, and denormals are very slow. The setting outlives torch's calls."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@_without_denormals()
def train(rows, y, seed, target=None, method=None, level_counts=(), rate=1e-3):
    """Adam, stopped early on a held-out tenth of the source."""
    torch.manual_seed(seed)
    rows, y = torch.tensor(rows, dtype=torch.float32), torch.tensor(np.asarray(y) > 0).long()
    target = None if target is None else torch.tensor(target, dtype=torch.float32)
    order = torch.randperm(len(y))
    held, used = order.tensor_split([max(int(VALIDATION_SHARE * len(y)), 1)])
    network = Network(rows, level_counts)
    critic = nn.Sequential(nn.Linear(HIDDEN, 1), nn.Sigmoid(), nn.Flatten(0))
    optimiser = torch.optim.Adam([*network.parameters(), *critic.parameters()], rate)
    best, lowest, waited = None, np.inf, 0
    for _ in range(MAX_EPOCHS):
        for batch in used[torch.randperm(len(used))].split(BATCH):
            old = network.features(rows[batch])
            loss = nn.functional.cross_entropy(network.last(old), y[batch])
            if method and len(batch) > 1:
                new = network.features(target[torch.randint(len(target), (len(batch),))])
                loss = loss + ADAPTATION_WEIGHTS[method] * _adaptation_loss(
                    method, critic, old, new
                )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        with torch.no_grad():
            error = float(nn.functional.cross_entropy(network(rows[held]), y[held]))
        best, lowest, waited = (
            (copy.deepcopy(network), error, 0) if error < lowest else (best, lowest, waited + 1)
        )
        if waited == PATIENCE:
            break
    return best.eval()


def _adaptation_loss(method, critic, old, new):
    if method == "DAN":
        return DANLoss()(features_s=old, features_t=new)
    guesses = [critic(GradientReversalLayer.apply(features, 1.0)) for features in (old, new)]
    return DANNLoss()(domain_pred_s=guesses[0], domain_pred_t=guesses[1])
