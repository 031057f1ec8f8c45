"""A warning for runs whose network is not the one that their pretrained weights were trained in."""

from ...trainables.store.records import StoredComponent
from ..summary.columns import without_added
from ..summary.summarize import Summary
from .phrases import listed

QUICK_GELU_TAGS = {
    "vit_base_patch16_clip_224": ("openai", "metaclip_400m", "metaclip_2pt5b"),
    "vit_base_patch32_clip_224": ("openai", "metaclip_400m", "metaclip_2pt5b", "laion400m_e32"),
    "vit_large_patch14_clip_224": ("openai", "metaclip_400m", "metaclip_2pt5b", "dfn2b"),
    "vit_large_patch14_clip_336": ("openai",),
    "vit_huge_patch14_clip_224": ("metaclip_2pt5b", "metaclip2_worldwide", "dfn5b"),
    "vit_huge_patch14_clip_378": ("dfn5b",),
    "vit_gigantic_patch14_clip_224": ("metaclip_2pt5b",),
}
NEEDED_ARGUMENT = {"fbnetc_100.rmsp_in1k": "bn_eps"} | {
    f"{architecture}.{tag}": "act_layer" for architecture, tags in QUICK_GELU_TAGS.items() for tag in tags
}
"""Earlier releases built these without it. They are listed here since a table must not import timm."""


def network_notes(summary: Summary) -> list[str]:
    found: dict[str, dict[str, None]] = {}
    for column in without_added([*summary.columns, *summary.all_settings]):
        for model in (run.spec.model for run in column.runs if run.spec and _lacks_argument(run.spec.model)):
            found.setdefault(model.options["name"], {})[f"{column.dataset} {column.algorithm}"] = None
    return [
        f"Not the pretrained network: {name} was built without the `{NEEDED_ARGUMENT[name]}` that its weights were "
        f"trained with, for {listed(columns)}. Launch the sweep again, with no null for it, to train them anew."
        for name, columns in found.items()
    ]


def _lacks_argument(model: StoredComponent) -> bool:
    if model.class_name != "Timm" or not model.options.get("pretrained"):
        return False
    argument = NEEDED_ARGUMENT.get(model.options.get("name", ""))
    return argument is not None and argument not in model.options
