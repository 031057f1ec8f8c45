"""Predict with the model in this folder. README.md says what to install.

    python predict.py PATH... > predictions.csv

From Python, use `Model`. Every setting comes from model.json.
"""

import csv
import gzip
import json
import math
import os
import re
import sys
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

BATCH = 32
Json = dict[str, Any]


class Model:
    """`Model().probabilities(examples)` has a row for each example, and a column for each of `classes`.

    An example is an image's path, an array, a dict of a table's cells as text, or a text or a pair of texts.
    """

    def __init__(self, folder: str | Path = Path(__file__).parent) -> None:
        # onnxruntime would otherwise report its use to Microsoft.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        self.folder = Path(folder)
        described = json.loads((self.folder / "model.json").read_bytes())
        self.classes, self.form = described["classes"], described["preprocessing"]
        self.session = onnxruntime.InferenceSession(self.folder / "model.onnx", providers=["CPUExecutionProvider"])

    def probabilities(self, examples: Iterable[Any]) -> np.ndarray:
        rest, parts = iter(examples), []
        while batch := list(islice(rest, BATCH)):
            parts.append(self.session.run(["probabilities"], self.inputs(batch))[0])
        if not parts:
            raise ValueError("there are no examples")
        if not np.isfinite(found := np.concatenate(parts)).all():
            raise ValueError("the outputs are not finite. Are the inputs on the scale of the training data?")
        return found

    def inputs(self, batch: list[Any]) -> dict[str, np.ndarray]:
        """What model.onnx takes."""
        if self.form["kind"] == "text":
            texts = [[each] if isinstance(each, str) else each for each in batch]
            encoded = self._tokenizer.encode_batch([stripped_texts(each, self.form) for each in texts])
            fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
            names = [each.name for each in self.session.get_inputs()]
            return {name: np.array([getattr(each, fields[name]) for each in encoded], np.int64) for name in names}
        one: Any = {"image": image_inputs, "table": row_inputs, "array": array_inputs}[self.form["kind"]]
        return {"inputs": np.array([one(each, self.form) for each in batch], np.float32)}

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        return Tokenizer.from_file(str(self.folder / self.form["tokenizer"]))


def image_inputs(image: str | Path | np.ndarray, form: Json) -> np.ndarray:
    pixels = image if isinstance(image, np.ndarray) else read_image(Path(image), form)
    pixels, (channels, height, width) = np.atleast_3d(pixels), form["shape"]
    if pixels.dtype != np.uint8 or pixels.shape != (height, width, channels):
        raise ValueError(f"an image must be uint8 of shape {height, width, channels}, not {_described(pixels)}")
    return pixels.transpose(2, 0, 1).astype(np.float32) / 255


def read_image(path: Path, form: Json) -> np.ndarray:
    from PIL import Image

    if not (files := form["files"]):
        raise ValueError("this model takes no image files. Give it uint8 arrays, in an npy or npz file")
    with Image.open(path) as opened:
        image = (_as_shown(opened, files) if files["as_shown"] else opened).convert("RGB")
    size, (kept_width, kept_height) = form["shape"][1], files["centre"]
    left, top = image.width * (1 - kept_width) / 2, image.height * (1 - kept_height) / 2
    box = left, top, image.width - left, image.height - top
    if files["resize"] == "stretch":
        image = image.resize((size, size), Image.Resampling.BILINEAR, box)
    else:
        image = image.crop(box)
        width, height = (size * side // min(image.size) for side in image.size)
        left, top = round((width - size) / 2), round((height - size) / 2)
        image = image.resize((width, height), Image.Resampling.BICUBIC).crop((left, top, left + size, top + size))
    return np.asarray(image.convert("L") if form["shape"][0] == 1 else image)


def _as_shown(image: Any, files: Json) -> Any:
    """Upright, in 8 bits, and over white."""
    from PIL import Image

    tags = getattr(image, "tag_v2", {})
    has_pages = getattr(image, "n_frames", 1) > 1 and image.format not in ("MPO", "PSD")
    if (has_pages and not files["first_page"]) or tags.get(277, 1) > len(set(image.getbands()) - {"X"}):
        raise ValueError(f"{image.filename} has further pages or channels, which would be lost")
    is_deep_colour = len(image.getbands()) > 1 and any(re.search(";16[BLN]", str(tile.args)) for tile in image.tile)
    if is_deep_colour and files["value_range"] not in (None, [0, 65535]):
        raise ValueError(f"of the 16-bit colour in {image.filename}, only the top 8 bits can be read. Save it with 8")
    is_signed = image.mode == "L" and tags.get(339) == (2,)
    image.load()
    turns = Image.Transpose
    by_orientation = {2: turns.FLIP_LEFT_RIGHT, 3: turns.ROTATE_180, 4: turns.FLIP_TOP_BOTTOM, 5: turns.TRANSPOSE}
    by_orientation |= {6: turns.ROTATE_270, 7: turns.TRANSVERSE, 8: turns.ROTATE_90}
    # Most images have no orientation, and some have EXIF data that is malformed.
    with suppress(Exception):
        image = image.transpose(by_orientation[image.getexif()[274]])
    if is_signed or image.mode.startswith(("I", "F")):
        values = (np.asarray(image).view(np.int8) if is_signed else np.asarray(image)).astype(float)
        if not (files["value_range"] and np.isfinite(values).all()) and not _fills_16_bits(values):
            raise ValueError("an image's values do not suit the range of the training images. Save it with 8 bits")
        low, high = files["value_range"] or (0, 65535)
        image = Image.fromarray(np.round((values.clip(low, high) - low) / ((high - low) / 255)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image


def _fills_16_bits(values: np.ndarray) -> bool:
    return bool(values.min() >= 0 and values.max() <= 65535 and np.ptp(values) >= 4096)


def array_inputs(values: np.ndarray, form: Json) -> np.ndarray:
    values = np.atleast_1d(values)
    # uint8 with a height and a width is an image, and so on another scale.
    if list(values.shape) != form["shape"] or (values.dtype == np.uint8 and values.ndim in (2, 3)):
        raise ValueError(f"an example must be floats of shape {tuple(form['shape'])}, not {_described(values)}")
    if not np.isfinite(values).all():
        raise ValueError("an example holds NaN or infinity")
    return values


def _described(values: np.ndarray) -> str:
    return f"{values.dtype} of shape {values.shape}"


def row_inputs(row: dict[str, Any], form: Json) -> list[float]:
    """A cell is text as in the training file, or else a number, a truth value or None."""
    values = {
        name: (category if "categories" in column else number)(row[name], name, column)
        for name, column in form["columns"].items()
    }
    inputs = []
    for each in form["inputs"]:
        value = values[each["column"]]
        if "equals" in each:
            inputs.append(float(value == each["equals"]))
        else:
            inputs.append(((each["fill"] if value is None else value) - each["mean"]) / each["deviation"])
    return inputs


def number(cell: Any, name: str, column: Json) -> float | None:
    """None if it is missing."""
    if cell is None or (isinstance(cell, str) and (cell := cell.strip()) in column["missing"]):
        return None
    if not isinstance(cell, str):
        value = float(cell)
    elif column["truth"] and cell.lower() in ("yes", "true", "no", "false"):
        value = float(cell.lower() in ("yes", "true"))
    else:
        value = _written_number(cell, name, column)
    return None if math.isnan(value) or value in column["missing_numbers"] else value


def _written_number(cell: str, name: str, column: Json) -> float:
    symbol, mark = column["symbol"], column["decimal"] or "."
    text = (cell.replace(symbol, "", 1).strip() if symbol else cell).replace("−", "-")
    thousands = "[ '’\u00a0\u202f\u2009" + {".": ",", ",": ".", None: ""}[column["decimal"]] + "]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({thousands}\d{{3}})+)"
    if re.fullmatch(rf"[-+]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?", text):
        value = float(re.sub(thousands, "", text).replace(mark, "."))
        # Without its sign, 0.22 may stand for 22%.
        if symbol != "%" or symbol in cell or value in (0, *column["missing_numbers"]):
            return value
    raise ValueError(f"the column {name!r} has {cell!r}, which is not a number as the training file wrote them")


def category(cell: Any, name: str, column: Json) -> str | None:
    """None if it is missing."""
    text = "" if cell is None else str(cell).strip()
    is_number = re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text)
    if text in column["missing"] or (is_number and float(text) in column["missing_numbers"]):
        return None
    text = " ".join(unicodedata.normalize("NFC", text).split())
    if column["whole_numbers"] and re.fullmatch(r"-?\d\.\d+[eE]\+0\d", text) and float(text).is_integer():
        text = str(int(float(text)))
    elif column["whole_numbers"]:
        text = re.sub(r"^(-?\d+)[.,](0|00|0{4,})$", r"\1", text)
    if text not in column["categories"]:
        warnings.warn(f"no training row has {text!r} in the column {name!r}, so it is no category", stacklevel=1)
    return text


def stripped_texts(texts: list[str], form: Json) -> str | tuple[str, ...]:
    texts = ["" if text is None else str(text).strip() for text in texts]
    if len(texts) != len(form["columns"]) or not any(texts):
        raise ValueError(f"an example needs the texts {form['columns']}, but one is {texts!r:.80}")
    return texts[0] if len(texts) == 1 else tuple(texts)


def read_rows(path: Path, form: Json) -> Iterator[dict[str, Any]]:
    """The model's columns in each row of a CSV, parquet or JSON lines file."""
    suffix, columns = Path(path.name.lower().removesuffix(".gz")).suffix, list(form["columns"])
    if suffix in (".parquet", ".pq"):
        from pyarrow import parquet

        table = parquet.ParquetFile(path).read()
        # As categories, truth values and floats have Arrow's spelling.
        is_numeric = [form["kind"] == "table" and "categories" not in form["columns"][name] for name in columns]
        found = [table.column(_position(name, table.column_names)) for name in columns]
        cells = [
            (each if numeric else each.cast("string")).to_pylist()
            for each, numeric in zip(found, is_numeric, strict=True)
        ]
        yield from (dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True))
        return
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        if suffix in (".jsonl", ".ndjson", ".json"):
            rows = list(map(json.loads, filter(str.strip, file)))
            names = list(dict.fromkeys(chain.from_iterable(rows)))
            written = {name: names[_position(name, names)] for name in columns}
            yield from ({name: row.get(written[name]) for name in columns} for row in rows)
        elif suffix == ".txt" and form["kind"] == "text" and len(columns) == 1 and not form["header"]:
            yield from ({columns[0]: line} for line in file)
        else:
            yield from _csv_rows(file, columns, form)


def _csv_rows(lines: Iterator[str], columns: list[str], form: Json) -> Iterator[dict[str, str]]:
    first = next(lines, "")
    separator = form.get("separator") or max("\t,;|", key=first.count)
    csv.field_size_limit(2**31 - 1)
    rows = csv.reader(chain([first], lines), delimiter=separator, skipinitialspace=True, strict=True)
    names = next(rows, [])
    start: list[list[str]] = []
    if form["header"] and set(map(_column_key, names)).isdisjoint(map(_column_key, columns)):
        names, start = form["header"], [names]
    if len(names) == 1 < len(columns):
        raise ValueError(f"its first line must be the header, with {separator!r} between the names")
    positions = {name: _position(name, names) for name in columns}
    for row in chain(start, rows):
        # In a file of only the model's columns, a row of empty cells is an example that lacks every value.
        if not (any(map(str.strip, row)) or len(row) == len(names) == len(columns)):
            continue
        if len(row) != len(names):
            raise ValueError(f"line {rows.line_num} does not have {len(names)} cells with {separator!r} between them")
        yield {name: row[position] for name, position in positions.items()}


def _column_key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).lower().split())


def _position(column: str, names: list[str]) -> int:
    found = [position for position, name in enumerate(names) if name.strip() == column]
    found = found or [position for position, name in enumerate(names) if _column_key(name) == _column_key(column)]
    if len(found) != 1:
        raise ValueError(f"it needs one column {column!r}, and has {names!r:.300}")
    return found[0]


def examples_in(path: Path, form: Json) -> tuple[list[Any], Iterable[Any]]:
    """The ids and the examples of a file, or of a folder of images."""
    examples: Any
    if form["kind"] == "table":
        examples = list(read_rows(path, form))
    elif form["kind"] == "text":
        examples = [list(row.values()) for row in read_rows(path, form)]
    elif path.suffix.lower() == ".npy":
        examples = np.load(path, mmap_mode="r")
    elif path.suffix.lower() == ".npz":
        with np.load(path) as arrays:
            names = [name for name in (form["array"], "inputs") if name in arrays] or list(arrays)
            if len(names) > 1 and names[0] not in (form["array"], "inputs"):
                raise ValueError(f"it has no array named {form['array'] or 'inputs'!r}")
            examples = arrays[names[0]]
    elif form["kind"] == "array":
        raise ValueError("this model takes arrays, in an npy or npz file")
    else:
        files = _images_beneath(path) if path.is_dir() else [path]
        if form["files"] and not form["files"]["as_in_training"]:
            warnings.warn("the model was trained on arrays, so an image file is only resized to match", stacklevel=1)
        return [file.relative_to(path) if file != path else file for file in files], files
    return list(range(len(examples))), examples


def _images_beneath(folder: Path) -> list[Path]:
    from PIL import Image

    files = []
    for entry in sorted(each for each in folder.iterdir() if not each.name.startswith(".")):
        if entry.is_dir():
            files += _images_beneath(entry)
        elif entry.suffix.lower() in Image.registered_extensions():
            files.append(entry)
        else:
            warnings.warn(f"{entry} is skipped, because its name is not that of an image", stacklevel=1)
    return files


def main(paths: list[str]) -> None:
    if not paths or paths[0] in ("-h", "--help"):
        sys.exit(__doc__)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    model = Model()
    rows = [["id", "prediction", "confidence", *(f"p:{name}" for name in model.classes)]]
    for path in map(Path, paths):
        try:
            ids, examples = examples_in(path, model.form)
            probabilities = model.probabilities(examples)
        except Exception as error:
            sys.exit(f"error: {path}: {error}")
        for each, chances in zip(ids, probabilities, strict=True):
            if len(paths) > 1 and each != path:
                each = path / each if path.is_dir() else f"{path}:{each}"
            rows.append([_as_text(each), _as_text(model.classes[chances.argmax()]), chances.max(), *chances])
    with open(sys.stdout.fileno(), "w", encoding="utf-8", errors="surrogateescape", newline="", closefd=False) as out:
        csv.writer(out).writerows(rows)


def _as_text(cell: object) -> str:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe leads it."""
    is_formula = str(cell).lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(r"[-+]?[\d.]+", str(cell))
    return f"'{cell}" if is_formula else str(cell)


if __name__ == "__main__":
    main(sys.argv[1:])
