"""TerraIncognita: the part of Caltech Camera Traps (Beery, Van Horn and Perona 2018) that DomainBed uses."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from tqdm import tqdm

from ..storage.archives import members, place_in
from ..storage.downloads import Download
from ..storage.mirrors import Mirror
from .class_folders import ClassFolders

CLASSES = ("bird", "bobcat", "cat", "coyote", "dog", "empty", "opossum", "rabbit", "raccoon", "squirrel")
ANNOTATION_FILES = {f"{part}_annotations.json" for part in ("train", "cis_val", "cis_test", "trans_val", "trans_test")}
HOST = "https://storage.googleapis.com/public-datasets-lila/caltechcameratraps/"
ANNOTATIONS = Download(
    "eccv_18_annotations.tar.gz",
    (HOST + "eccv_18_annotations.tar.gz",),
    "md5:66a1f481b44aa1edadf75c9cfbd27aba",
    size=2_997_071,
)
IMAGES = Download(
    "eccv_18_all_images_sm.tar.gz",
    (HOST + "eccv_18_all_images_sm.tar.gz",),
    "md5:8143c17aa2a12872b66f284ff211531f",
    size=6_492_615_601,
    other_names=("terra_incognita_images.tar.gz",),
)


def _sort_into_folders(archives: Sequence[Path], root: Path) -> None:
    """As in DomainBed, a photograph of two kinds of animal is an example of each."""
    annotations, images = archives
    folders = _folders_by_file(annotations)
    with members(images) as files:
        for name, file in tqdm(files, f"Unpacking {images.name}", disable=None, leave=False):
            if name.name in folders:
                content = file.read()
                for folder in folders[name.name]:
                    place_in(root, f"{folder}/{name.name}").write_bytes(content)


def _folders_by_file(annotations: Path) -> dict[str, set[str]]:
    with members(annotations) as files:
        parts = [json.load(file) for name, file in files if name.name in ANNOTATION_FILES]
    animals = {category["id"]: category["name"] for part in parts for category in part["categories"]}
    images = {image["id"]: image for part in parts for image in part["images"]}
    folders = defaultdict(set)
    for annotation in (annotation for part in parts for annotation in part["annotations"]):
        if image := images.get(annotation["image_id"]):
            environment, animal = f"location_{image['location']}", animals[annotation["category_id"]]
            if environment in TerraIncognita.counts and animal in CLASSES:
                folders[image["file_name"]].add(f"{environment}/{animal}")
    return folders


class TerraIncognita(ClassFolders):
    """Camera-trap photographs of ten classes, with one environment for each of four places."""

    classes = len(CLASSES)
    # Today's archives give these 24,330. DomainBed's paper has 24,788, from files that are no longer offered.
    counts: ClassVar = {"location_100": 4741, "location_38": 9736, "location_43": 3970, "location_46": 5883}
    other_editions = ({"location_100": 4879, "location_38": 9767, "location_43": 4020, "location_46": 6122},)
    places = ("terra_incognita", "TerraIncognita")
    mirrors = (Mirror([ANNOTATIONS, IMAGES], _sort_into_folders),)
    # A low guess: under half of the archive's photographs are from these places.
    file_bytes = 2 * 10**9
    download_bytes = 6_495_000_000
