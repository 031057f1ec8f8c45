"""The benchmarks with a folder for each domain: PACS, VLCS, the two Office sets, TerraIncognita and DomainNet."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from tqdm import tqdm

from ..images.dataset import ImageFile, OwnImages
from ..images.decoding import Decoding
from ..storage.archives import extract, members, place_in
from ..storage.downloads import Download, Mirror, drive_url, hugging_face_url
from ..storage.folders import Folders
from .published_images import ClassFolders, from_parquet

PACS_CLASSES = ("dog", "elephant", "giraffe", "guitar", "horse", "house", "person")
PACS_REVISION = "394113073258ead631f617d2e13bb377c0715c4b"
PACS_PARQUET = Download(
    "pacs.parquet",
    (hugging_face_url("flwrlabs/pacs", PACS_REVISION, "data/train-00000-of-00001.parquet"),),
    "sha256:4fc041ee92eec6043fe6e2859e8bdd138e5f958bc621afd153879812cbe65ff5",
)
PACS_ARCHIVE = Download("PACS.zip", (drive_url("1JFr8f805nMUelQWWmfnJR3y4_SYoN5Pd"),))


class PACS(ClassFolders):
    """Li, Yang, Song and Hospedales 2017: 9,991 images of seven classes, in four styles."""

    classes = PACS_CLASSES
    counts: ClassVar = {
        "art_painting": [379, 255, 285, 184, 201, 295, 449],
        "cartoon": [389, 457, 346, 135, 324, 288, 405],
        "photo": [189, 202, 182, 186, 199, 280, 432],
        "sketch": [772, 740, 753, 608, 816, 80, 160],
    }
    places = ("PACS", "pacs", "kfold")
    mirrors = (Mirror([PACS_PARQUET], from_parquet(PACS_CLASSES)), Mirror([PACS_ARCHIVE]))
    file_bytes = 190 * 10**6
    published_content = "d36d2be8f0574e14"

    defaults: ClassVar[dict[str, Any]] = OwnImages.defaults | {"augment": True, "max_steps": 1500}

    def usual_test_envs(self) -> list[str]:
        return ["sketch"]

    def decoding(self) -> Decoding:
        # Stored runs were decoded as a user's own images are.
        return super().decoding()._replace(as_benchmark=False)

    def _candidates(self, folders: Folders) -> list[Path]:
        # Directly in a data folder, a lone `photo` may belong to something else, so all four styles are required.
        whole = folders.find(".", accept=lambda root: all((root / style).is_dir() for style in self.counts))
        return [*folders.find("PACS/kfold", accept=Path.is_dir), *super()._candidates(folders), *whole]


# DomainBed's upload, and a user's copy of it.
VLCS_ARCHIVE = Download(
    "VLCS.tar.gz",
    (drive_url("1skwblH1_okBwxWxmRsp9_qi15hyPpxg8"), drive_url("1yDuLrJdPSvMbTmpq-7XmwG0HnJengD-T")),
    "md5:8870171eba660927d9668f4e515928e4",
)
# From the release of DomainBed-OOP. No checksum or revision of it is on record, so its size and counts must do.
VLCS_REPACKED = Download(
    "VLCS-DomainBed_OOP.tar.gz",
    (hugging_face_url("PTeterwak/DomainBed_OOP", "main", "all/VLCS.tar.gz"),),
    size=3_838_010_386,
    other_names=(VLCS_ARCHIVE.name,),
)


class VLCS(ClassFolders):
    """Fang, Xu and Rockmore 2013, in DomainBed's edition: 10,729 photographs of five classes from four collections."""

    classes = ("bird", "car", "chair", "dog", "person")
    counts: ClassVar = {
        "Caltech101": [237, 123, 118, 67, 870],
        "LabelMe": [80, 1209, 88, 42, 1237],
        "SUN09": [20, 932, 1036, 30, 1264],
        "VOC2007": [330, 699, 428, 420, 1499],
    }
    places = ("VLCS", "vlcs")
    mirrors = (Mirror([VLCS_ARCHIVE]), Mirror([VLCS_REPACKED]))
    file_bytes = 38 * 10**8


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
    """Venkateswara et al. 2017: 15,588 images of 65 everyday objects, with one environment for each of four styles."""

    classes = 65
    counts: ClassVar = {"Art": 2427, "Clipart": 4365, "Product": 4439, "Real World": 4357}
    places = ("office_home", "OfficeHome", "office-home", "officehome", "OfficeHomeDataset_10072016")
    mirrors = (Mirror([HOME_ARCHIVE]), Mirror(HOME_PARQUETS, from_parquet()))
    file_bytes = 9 * 10**8


class OfficeCaltech10(ClassFolders):
    """Gong et al. 2012: 2,533 images of ten office objects, from a shop, Caltech-256, a good camera and a webcam."""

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


TERRA_CLASSES = ("bird", "bobcat", "cat", "coyote", "dog", "empty", "opossum", "rabbit", "raccoon", "squirrel")
TERRA_ANNOTATION_FILES = {
    f"{part}_annotations.json" for part in ("train", "cis_val", "cis_test", "trans_val", "trans_test")
}
TERRA_HOST = "https://storage.googleapis.com/public-datasets-lila/caltechcameratraps/"
TERRA_ANNOTATIONS = Download(
    "eccv_18_annotations.tar.gz",
    (TERRA_HOST + "eccv_18_annotations.tar.gz",),
    "md5:66a1f481b44aa1edadf75c9cfbd27aba",
    size=2_997_071,
)
TERRA_IMAGES = Download(
    "eccv_18_all_images_sm.tar.gz",
    (TERRA_HOST + "eccv_18_all_images_sm.tar.gz",),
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
        parts = [json.load(file) for name, file in files if name.name in TERRA_ANNOTATION_FILES]
    animals = {category["id"]: category["name"] for part in parts for category in part["categories"]}
    images = {image["id"]: image for part in parts for image in part["images"]}
    folders = defaultdict(set)
    for annotation in (annotation for part in parts for annotation in part["annotations"]):
        if image := images.get(annotation["image_id"]):
            environment, animal = f"location_{image['location']}", animals[annotation["category_id"]]
            if environment in TerraIncognita.counts and animal in TERRA_CLASSES:
                folders[image["file_name"]].add(f"{environment}/{animal}")
    return folders


class TerraIncognita(ClassFolders):
    """DomainBed's part of Caltech Camera Traps (Beery et al. 2018): ten classes, photographed in four places."""

    classes = len(TERRA_CLASSES)
    # Today's archives give these 24,330. DomainBed's paper has 24,788, from files that are no longer offered.
    counts: ClassVar = {"location_100": 4741, "location_38": 9736, "location_43": 3970, "location_46": 5883}
    other_editions = ({"location_100": 4879, "location_38": 9767, "location_43": 4020, "location_46": 6122},)
    places = ("terra_incognita", "TerraIncognita")
    mirrors = (Mirror([TERRA_ANNOTATIONS, TERRA_IMAGES], _sort_into_folders),)
    # A low guess: under half of the archive's photographs are from these places.
    file_bytes = 2 * 10**9
    download_bytes = 6_495_000_000


DOMAINNET_HOST = "http://csr.bu.edu/ftp/visda/2019/multi-source/"
# As tensorflow-datasets records them.
DOMAINNET_SHA256 = {
    "groundtruth/clipart.zip": "f8f248a3e8bbc9868c523ae24e6601b4c2ad102afc60c0efeb4f3255df22354d",
    "infograph.zip": "891e14f476317e97b6f06d6498c11d0a5b8d0c8b57210765ed9beb072da611fa",
    "groundtruth/painting.zip": "fa47e6d405503ea0286cabd767f176bd30e988b63ddd7b9db16cf030c9770015",
    "quickdraw.zip": "9f37df2a8c3733703dbb35ad9964202a65f675ca30137756457537536b485d84",
    "real.zip": "d7fe010b430c5b510f85d657d38c4a1924822695fabea4fef57bd00dba251d63",
    "sketch.zip": "23a7dbae7016b343e934399beaa8a68728fb5e570ebe2c71df9b75cf91c499fc",
}
DOMAINNET_ARCHIVES = [
    Download(Path(path).name, (DOMAINNET_HOST + path,), f"sha256:{checksum}")
    for path, checksum in DOMAINNET_SHA256.items()
]
DOMAINNET_DUPLICATES = Download(
    "domain_net_duplicates.txt",
    (
        "https://raw.githubusercontent.com/facebookresearch/DomainBed/b93c22a1cfc3b2428398272c1a116c8de1f4139e"
        "/domainbed/misc/domain_net_duplicates.txt",
    ),
    "sha256:a52b4ab70203f4f3df381077694dba3e33ff44c26407e1c5faca76919c702770",
)
DOMAINNET_STYLES = ("clipart", "infograph", "painting", "quickdraw", "real", "sketch")


def _extract_without_duplicates(files: Sequence[Path], root: Path) -> None:
    duplicates, *archives = files
    extract(archives, root)
    for name in duplicates.read_text().splitlines():
        (root / name).unlink(missing_ok=True)


class DomainNet(ClassFolders):
    """Peng et al. 2019, without the duplicates that DomainBed lists: 586,575 images of 345 classes in six styles."""

    classes = 345
    counts: ClassVar = dict(zip(DOMAINNET_STYLES, (48_129, 51_605, 72_266, 172_500, 172_947, 69_128), strict=True))
    # The archives as they unpack. The duplicates in such a copy are passed over.
    other_editions = (dict(zip(DOMAINNET_STYLES, (48_833, 53_201, 75_759, 172_500, 175_327, 70_386), strict=True)),)
    places = ("domain_net", "DomainNet", "domainnet")
    mirrors = (Mirror([DOMAINNET_DUPLICATES, *DOMAINNET_ARCHIVES], _extract_without_duplicates),)
    file_bytes = 18 * 10**9

    defaults: ClassVar[dict[str, Any]] = ClassFolders.defaults | {"eval_every": 1000}

    def _cache_identity(self, folders: Folders) -> str:
        # Without the list of duplicates, `image_files` might download it.
        return super()._cache_identity(folders) if self._can_list(folders) else self.identity(folders)

    def image_files(self, folders: Folders) -> list[ImageFile]:
        files = super().image_files(folders)
        if len(files) == self.outline().count:
            return files
        duplicates = set(DOMAINNET_DUPLICATES.find_or_fetch(folders, *self.places).read_text().splitlines())
        kept = [file for file in files if f"{file.environment}/{file.label}/{file.path.name}" not in duplicates]
        self.require_counts((file.environment for file in kept), self.outline().examples)
        return kept

    def _can_list(self, folders: Folders) -> bool:
        if DOMAINNET_DUPLICATES.find(folders, *self.places):
            return True
        return bool(self._find(folders)) and len(super().image_files(folders)) == self.outline().count
