"""Small models for private training, each with the shapes of its records."""

import torch
from torch import nn
from torch.nn import functional


class Attending(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.words, self.places = nn.Embedding(12, 8, padding_idx=0), nn.Parameter(torch.randn(1, 6, 8))
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, dropout, batch_first=True)
        self.again = nn.MultiheadAttention(8, 2, batch_first=True)
        self.register_buffer("future", torch.ones(6, 6).triu(1).bool(), persistent=False)
        self.out = nn.Linear(8, 3)

    def forward(self, tokens):
        hidden = self.layer(self.words(tokens) + self.places, src_key_padding_mask=tokens == 11)
        hidden = self.again(hidden, hidden, hidden, attn_mask=self.future)[0]
        return self.out(hidden.mean(1) + hidden[:, 0])


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.mix, self.out = nn.Embedding(12, 8), nn.Linear(8, 8), nn.Linear(8, 12, bias=False)
        self.out.weight = self.words.weight

    def forward(self, tokens):
        hidden = self.words(tokens)[:, None]
        hidden = functional.scaled_dot_product_attention(hidden, hidden, hidden, is_causal=True)[:, 0]
        return self.out(self.mix(self.mix(hidden).tanh()))[:, -1, :3]


def frozen():
    model = nn.Sequential(nn.Linear(5, 7), nn.LayerNorm(7), nn.Tanh(), nn.Linear(7, 3))
    model[0].requires_grad_(False), model[3].bias.requires_grad_(False)
    return model


def mlp():
    return nn.Sequential(nn.Linear(5, 16), nn.ReLU(inplace=True), nn.Linear(16, 3))


def cnn_2d():
    first = nn.Conv2d(2, 4, 3, padding="same"), nn.GroupNorm(2, 4), nn.SiLU(), nn.MaxPool2d(2)
    return nn.Sequential(*first, nn.Conv2d(4, 6, 2, 2, 1, groups=2, bias=False), nn.Flatten(), nn.Linear(54, 3))


def wide_cnn():
    """Its layers have fewer places than channels."""
    first = nn.Conv2d(2, 16, (3, 2), (2, 3), (1, 0), (1, 2)), nn.Tanh(), nn.Flatten(2)
    return nn.Sequential(*first, nn.Conv1d(16, 12, 3, 2, 1), nn.Flatten(), nn.Linear(48, 3))


def cnn_3d():
    first = nn.Conv3d(1, 4, 2, dilation=2), nn.GroupNorm(1, 4), nn.GELU(), nn.AdaptiveAvgPool3d(1)
    return nn.Sequential(*first, nn.Flatten(), nn.Linear(4, 3))


def embedding():
    return nn.Sequential(nn.Embedding(12, 4), nn.Linear(4, 5), nn.Flatten(), nn.Linear(30, 3))


def u_net():
    down = nn.Conv2d(2, 4, 2, padding="same"), nn.InstanceNorm2d(4, affine=True), nn.AvgPool2d(2), nn.LeakyReLU()
    up = nn.ConvTranspose2d(4, 3, 2, 2), nn.Upsample(scale_factor=2, mode="bilinear"), nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(*down, *up, nn.Flatten())


TOKENS = ("int64", [6])
MODELS = {
    "mlp": (mlp, ("float32", [5])),
    "frozen": (frozen, ("float32", [5])),
    "cnn_2d": (cnn_2d, ("float32", [2, 8, 8])),
    "wide_cnn": (wide_cnn, ("float32", [2, 8, 8])),
    "cnn_3d": (cnn_3d, ("float32", [1, 4, 4, 4])),
    "embedding": (embedding, TOKENS),
    "attention": (Attending, TOKENS),
    "tied": (Tied, TOKENS),
    "u_net": (u_net, ("float32", [2, 8, 8])),
}
