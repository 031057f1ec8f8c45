"""Office-Home (Venkateswara et al. 2017) and Office-Caltech10 (Gong, Shi, Sha and Grauman 2012)."""

from typing import Any, ClassVar

from ..custom.images import OwnImages
from ..storage.downloads import Download, drive_url, hugging_face_url
from ..storage.mirrors import Mirror
from .class_folders import ClassFolders, from_parquet

HOME_ARCHIVE = Download(
    "office_home.zip",
    (
        drive_url("1uY0pj7oFsjMxRwaD3Sxy0jgel0fsYXLC"),
        drive_url("0B81rNlvomiwed0V1YUxQdC1uOTg") + "&resourcekey=0-2SNWq0CDAuWOBRRBL7ZZsw",
    ),
    "md5:b1c14819770c4448fd5b6d931031c91c",
    other_names=("OfficeHomeDataset_10072016.zip",),
)
HOME_REVISION = "2a083645e3177afbd91ba4fa2651238f8994d335"
HOME_SHA256 = {
    "train-00000-of-00003.parquet": "a2519afebd495007309a3b8252a8f1eb8b1075c74a5e423fea54d24487e1edb1",
    "train-00001-of-00003.parquet": "8ce4a279c2fdf36ce3b84f3b00831c54ccc98dc0b4317af4891a819f6d66aab1",
    "train-00002-of-00003.parquet": "76eacc8b09fcf352e163a781c71460477462d246f842839bc977539444623330",
}
HOME_PARQUETS = [
    Download(
        f"office-home-{shard}",
        (hugging_face_url("flwrlabs/office-home", HOME_REVISION, f"data/{shard}"),),
        f"sha256:{checksum}",
    )
    for shard, checksum in HOME_SHA256.items()
]
CALTECH_REPOSITORY = "ChristophRaab/Office_Caltech_DA_Dataset"
CALTECH_COMMIT = "91ad5c3f5b7b205083692e2aa62630692596cb1a"
# GitHub makes this archive on request, so its commit is fixed and its checksum is not.
CALTECH_ARCHIVE = Download(
    "office_caltech.zip",
    (f"https://github.com/{CALTECH_REPOSITORY}/archive/{CALTECH_COMMIT}.zip",),
)


class OfficeHome(ClassFolders):
    """15,588 images of 65 everyday objects, with one environment for each of four styles."""

    classes = 65
    counts: ClassVar = {"Art": 2427, "Clipart": 4365, "Product": 4439, "Real World": 4357}
    places = ("office_home", "OfficeHome", "office-home", "officehome", "OfficeHomeDataset_10072016")
    mirrors = (Mirror([HOME_ARCHIVE]), Mirror(HOME_PARQUETS, from_parquet()))
    file_bytes = 9 * 10**8


class OfficeCaltech10(ClassFolders):
    """2,533 images of ten office objects, from a shop's catalogue, Caltech-256, a good camera and a webcam."""

    classes = (
        *("backpack", "bike", "calculator", "headphones", "keyboard"),
        *("laptop_computer", "monitor", "mouse", "mug", "projector"),
    )
    counts: ClassVar = {
        "amazon": [92, 82, 94, 99, 100, 100, 99, 100, 94, 98],
        "caltech": [151, 110, 100, 138, 85, 128, 133, 94, 87, 97],
        "dslr": [12, 21, 12, 13, 10, 24, 22, 12, 8, 23],
        "webcam": [29, 21, 31, 27, 27, 30, 43, 30, 27, 30],
    }
    other_names: ClassVar = {"caltech10": "caltech"}
    places = ("office_caltech", "OfficeCaltech10", "office_caltech_10", "Office_Caltech_DA_Dataset")
    mirrors = (Mirror([CALTECH_ARCHIVE]),)
    file_bytes = 50 * 10**6
    published_content = "438f0c93d45279b1"

    defaults: ClassVar[dict[str, Any]] = OwnImages.defaults | {"augment": True}
