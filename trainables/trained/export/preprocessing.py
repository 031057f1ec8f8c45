"""A run's preprocessing as plain data, which `predict.py` follows and the exported README puts into words."""

from copy import deepcopy
from pathlib import Path

import numpy as np
import pyarrow as pa

from ....datasets.core.errors import InputError
from ....datasets.images.decoding import Decoding
from ....datasets.input_format import InputFormat
from ....datasets.new_examples import Reader
from ....datasets.tables.csv_file import SEPARATORS
from ....datasets.tables.encoding import Encoding
from ....datasets.tables.features import MISSING, MISSING_NUMBERS, TableFormat, Written
from ....datasets.tables.new_rows import TrainingRules
from ....datasets.tables.number_text import read_numbers
from ....datasets.tables.sheet import column_key
from ....datasets.text.stored import TokenizedTexts
from ...store.files import Json

TOKENIZER = "tokenizer.json"


def describe(reader: Reader) -> Json:
    form = reader.form
    if form.text:
        return {
            "kind": "text",
            "columns": form.text.columns,
            "header": form.text.header,
            "tokenizer": TOKENIZER,
            "max_length": _tokenized(reader).max_length,
        }
    if form.table:
        return _table(form.table, Encoding.model_validate(reader.fitted))
    if reader.fitted:
        raise InputError(
            "this run's dataset fitted a preprocessing of its own, which only its code can apply. "
            "In Python, `torch.onnx.export` can export the network of `load_model` without it"
        )
    described = {"shape": form.shape, "array": form.array}
    return (
        {"kind": "image", **described, "files": _image_files(form)} if form.is_image else {"kind": "array", **described}
    )


def _tokenized(reader: Reader) -> TokenizedTexts:
    if not isinstance(tokenized := reader.encode(np.empty((0, *reader.form.shape), object)), TokenizedTexts):
        raise InputError("this run's model encodes texts in a way of its own, which only its code can apply")
    return tokenized


def write_tokenizer(reader: Reader, folder: Path) -> None:
    """One file, which also truncates and pads as the run did."""
    tokenized = _tokenized(reader)
    if not (own := tokenized.tokenizer).is_fast:
        raise InputError(f"a {type(own).__name__} runs only in transformers, so it cannot be exported")
    tokenizer = deepcopy(own.backend_tokenizer)
    tokenizer.enable_truncation(tokenized.max_length, direction=own.truncation_side)
    tokenizer.enable_padding(pad_id=own.pad_token_id or 0)
    tokenizer.save(str(folder / TOKENIZER))


def token_inputs(reader: Reader) -> list[str]:
    """Their names in transformers."""
    has_types = "token_type_ids" in _tokenized(reader).tokenizer.model_input_names
    return ["input_ids", "attention_mask", *["token_type_ids"] * has_types]


def _image_files(form: InputFormat) -> Json | None:
    if not (form.decoding or (form.kind.can_augment and form.shape[1] == form.shape[2])):
        return None
    decoding = form.decoding or Decoding(form.shape[1])
    return {
        "as_in_training": bool(form.decoding),
        "as_shown": not decoding.as_benchmark,
        "first_page": decoding.first_page,
        "value_range": decoding.value_range,
        "centre": decoding.centre if decoding.as_benchmark else (1, 1),
        "resize": "crop" if decoding.crop else "stretch",
    }


def _table(form: TableFormat, encoding: Encoding) -> Json:
    rules = TrainingRules(form, encoding)
    numbers = [
        {"column": name, "fill": scaling.median, "mean": scaling.mean, "deviation": scaling.deviation}
        for name, scaling in encoding.numbers.items()
    ]
    gaps = [{"column": name, "equals": None} for name in encoding.gaps]
    categories = [
        {"column": name, "equals": value or None} for name, values in encoding.categories.items() for value in values
    ]
    separator = encoding.notation.separator if encoding.notation else None
    return {
        "kind": "table",
        "separator": separator if separator in list(SEPARATORS) else None,
        "header": form.header,
        "columns": {name: _column(name, rules) for name in rules.names},
        "inputs": [*numbers, *gaps, *categories],
    }


def _column(name: str, rules: TrainingRules) -> Json:
    own, written = rules.form.missing, rules.written.get(name)
    if isinstance(own, dict):
        own = next((marks for each, marks in own.items() if column_key(each) == column_key(name)), ())
    values = read_numbers(pa.array(own, pa.string())).point
    missing = {"missing": sorted({*MISSING, *own}), "missing_numbers": values[~np.isnan(values)].tolist()}
    if name in rules.encoding.categories:
        names = list(filter(None, rules.encoding.categories[name]))
        return {"categories": names, "whole_numbers": not (written and written.codes), **missing}
    scaling = rules.encoding.numbers.get(name)
    return {
        "decimal": rules.trained_mark(name),
        "symbol": (written or Written()).symbol,
        "truth": not (written and scaling) or written.truth or (scaling.low, scaling.high) == (0, 1),
        **missing,
        "missing": sorted({*MISSING, *MISSING_NUMBERS, *own}),
    }
