"""Bring HDR frames, which phones record by default, to the colours that the image models were trained on."""

import numpy as np

_PQ, _HLG = 16, 18  # transfer characteristics as ITU-T H.273 numbers them
HDR_TRANSFERS = (_PQ, _HLG)
_WHITE_NITS = 203  # diffuse white in ITU-R BT.2408
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def tone_map(image: np.ndarray, transfer: int) -> np.ndarray:
    """(H, W, 3) uint8 in BT.2100 -> (H, W, 3) uint8 in BT.709. Highlights above diffuse white are clipped."""
    signal = np.linspace(0, 1, 256)
    if transfer == _PQ:
        root = signal ** (1 / 78.84375)
        nits = 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    else:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        nits = 1000 * scene**1.2
    light = (nits / _WHITE_NITS).astype(np.float32)[image] @ _BT2020_TO_BT709.T
    return (255 * np.clip(light, 0, 1) ** (1 / 2.4) + 0.5).astype(np.uint8)
