"""What each part of a field holds of its file's bytes."""

from undula.storage.container import Container

_PARTS = {
    "series": ("terms", "basis", "limits", "changed weights"),
    "networks": ("weights", "constants", "tile networks"),
    "corrections": ("correction", "patch"),
    "samples": ("samples", "palette", "labels", "choices"),
}
"""An array belongs to the first part that has a word of its name."""


def shares(container: Container, size: int) -> dict[str, float]:
    """Of a file of `size` bytes that was read as `container`. They add up to 1."""
    held = dict.fromkeys(_PARTS, 0)
    for name, count in container.stored_bytes.items():
        if found := [part for part, words in _PARTS.items() if any(w in name for w in words)]:
            held[found[0]] += count
    return {part: n / size for part, n in (held | {"rest": size - sum(held.values())}).items()}
