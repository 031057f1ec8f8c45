"""VLCS (Fang, Xu and Rockmore 2013), in DomainBed's edition."""

from typing import ClassVar

from ..storage.downloads import Download, drive_url, hugging_face_url
from ..storage.mirrors import Mirror
from .class_folders import ClassFolders

# DomainBed's upload, and a user's copy of it.
ARCHIVE = Download(
    "VLCS.tar.gz",
    (drive_url("1skwblH1_okBwxWxmRsp9_qi15hyPpxg8"), drive_url("1yDuLrJdPSvMbTmpq-7XmwG0HnJengD-T")),
    "md5:8870171eba660927d9668f4e515928e4",
)
# From the release of DomainBed-OOP. No checksum or revision of it is on record, so its size and counts must do.
REPACKED = Download(
    "VLCS-DomainBed_OOP.tar.gz",
    (hugging_face_url("PTeterwak/DomainBed_OOP", "main", "all/VLCS.tar.gz"),),
    size=3_838_010_386,
    other_names=(ARCHIVE.name,),
)


class VLCS(ClassFolders):
    """10,729 photographs of five classes, with one environment for each of four collections."""

    classes = ("bird", "car", "chair", "dog", "person")
    counts: ClassVar = {
        "Caltech101": [237, 123, 118, 67, 870],
        "LabelMe": [80, 1209, 88, 42, 1237],
        "SUN09": [20, 932, 1036, 30, 1264],
        "VOC2007": [330, 699, 428, 420, 1499],
    }
    places = ("VLCS", "vlcs")
    mirrors = (Mirror([ARCHIVE]), Mirror([REPACKED]))
    file_bytes = 38 * 10**8
