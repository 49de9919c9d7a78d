"""Comparisons with the same outcome against every kernel that the servers choose in these tests."""

from moejit._serving.won_ranges import save_won_ranges

KERNELS = (
    "TritonExperts",
    "TritonOrCutlassExperts",
    "FlashInferExperts",
    "HummingIndexedExperts",
    "MarlinExperts",
    "SGLang's default runner",
)


def save_comparison(gpu, key, ranges):
    return save_won_ranges(gpu, key, dict.fromkeys(KERNELS, ranges))
