"""Where the network that timm builds for a name, without its weights, is not the one that those were trained in."""

from typing import Any

ONLY_WITH_WEIGHTS: dict[str, dict[str, Any]] = {"fbnetc_100": {"bn_eps": 1e-3}}
"""timm passes these itself, but only when it also loads the weights. A test looks for more in its source."""


def arguments_as_trained(name: str) -> dict[str, Any]:
    """`name` has its weights' tag."""
    import timm

    architecture, weights = name.partition(".")[0], timm.models.get_pretrained_cfg(name)
    # For many CLIP weights timm builds GELU, and only notes that they need another activation.
    if weights and "quickgelu" in str(weights.notes).lower() and "quickgelu" not in architecture:
        return {"act_layer": "quick_gelu"}
    return dict(ONLY_WITH_WEIGHTS.get(architecture, {}))
