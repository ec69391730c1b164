"""How far a share that was counted on some images can be trusted."""

from typing import Any

Z_95 = 1.96
Z_95_ONE_SIDED = 1.645


def wilson(share: Any, count: Any, z: float = Z_95) -> tuple[Any, Any]:
    """Wilson's interval, which stays sound for few images and near 100%. It also takes arrays."""
    weight = z**2 / count
    middle = (share + weight / 2) / (1 + weight)
    reach = (weight * share * (1 - share) + weight**2 / 4) ** 0.5 / (1 + weight)
    return middle - reach, middle + reach


def interval_of(share: float, count: int) -> tuple[float, float]:
    low, high = wilson(share, count)
    return max(0.0, low), min(1.0, high)
