"""A tiny vision transformer, whose weights have timm's names. timm itself does not load beside the pinned torch."""

import torch
import torch.nn.functional as F
from torch import nn

WIDTH = 192
_HEADS = 3
_BLOCKS = 12
_TRAINED_BLOCKS = 3


class _Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1 = nn.LayerNorm(WIDTH, 1e-6)
        self.attn = nn.ModuleDict({"qkv": nn.Linear(WIDTH, 3 * WIDTH), "proj": nn.Linear(WIDTH, WIDTH)})
        self.norm2 = nn.LayerNorm(WIDTH, 1e-6)
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(WIDTH, 4 * WIDTH), "fc2": nn.Linear(4 * WIDTH, WIDTH)})

    def forward(self, x):
        heads = self.attn["qkv"](self.norm1(x)).unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.attn["proj"](F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))
        return x + self.mlp["fc2"](F.gelu(self.mlp["fc1"](self.norm2(x))))


class TinyViT(nn.Module):
    def __init__(self, classes=1000):
        super().__init__()
        self.cls_token = nn.Parameter(torch.zeros(1, 1, WIDTH))
        self.pos_embed = nn.Parameter(torch.zeros(1, 197, WIDTH))
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, WIDTH, 16, 16)})
        self.blocks = nn.Sequential(*(_Block() for _ in range(_BLOCKS)))
        self.norm = nn.LayerNorm(WIDTH, 1e-6)
        self.head = nn.Linear(WIDTH, classes)

    @property
    def last_stage(self):
        return self.blocks[-_TRAINED_BLOCKS:]

    def trunk(self, x):
        patches = self.patch_embed["proj"](x).flatten(2).mT
        tokens = torch.cat([self.cls_token.expand(len(x), -1, -1), patches], 1) + self.pos_embed
        return self.blocks[:-_TRAINED_BLOCKS](tokens)

    def top(self, tokens):
        return self.head(self.norm(self.last_stage(tokens))[:, 0])

    def forward(self, x):
        return self.top(self.trunk(x))
