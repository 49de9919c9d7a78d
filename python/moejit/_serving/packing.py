"""Brings integers from a checkpoint's packing to moejit's, which docs/formats.md describes.

Each function takes one matrix, or a stack of them.
"""

import torch


def as_bytes(words: torch.Tensor) -> torch.Tensor:
    """Words hold their first value lowest, so their bytes are in order."""
    return words.contiguous().view(torch.uint8)


def offset_nibbles(signed: torch.Tensor) -> torch.Tensor:
    """Adds 8 to each value in two's complement, which only flips its top bit."""
    return as_bytes(signed) ^ 0x88


def split_row_words(words: torch.Tensor) -> torch.Tensor:
    """Turns words that each hold values of several rows into four rows of bytes."""
    return as_bytes(words.mT).mT


def awq_weights(words: torch.Tensor) -> torch.Tensor:
    values = _awq_values(words)
    return values[..., ::2] | values[..., 1::2] << 4


def awq_zero_points(words: torch.Tensor) -> torch.Tensor:
    values = _awq_values(words)
    return values[..., ::2, :] | values[..., 1::2, :] << 4


def _awq_values(words: torch.Tensor) -> torch.Tensor:
    """[C, R/8] to [R, C]. A word holds rows 0, 2, 4, 6 in its low half, and rows 1, 3, 5, 7 in its high half."""
    pairs = as_bytes(words)
    nibbles = torch.stack([pairs & 0xF, pairs >> 4], dim=-1)
    return nibbles.view(*words.shape, 2, 4).mT.flatten(-3).mT
