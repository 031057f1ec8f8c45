"""The README of an exported folder. It is enough to write the preprocessing in another language."""

from jinja2 import StrictUndefined, Template

from ...store.files import Json

TEMPLATE = """\
# Model {{ key }}

A classifier that was trained with shiftsweep, and runs without it.

```sh
pip install numpy onnxruntime{{ packages }}
python predict.py {{ example }} > predictions.csv
```

`model.json` has the `classes`, in the order of the outputs' columns, and every setting of the `preprocessing`.
`predict.py` follows it, and its class `Model` does so from Python. For another language, follow the steps below.

## The graph

`model.onnx` takes a batch of any size.

| | Name | Type | Shape |
|---|---|---|---|
{% for side, ends in [("Input", inputs), ("Output", outputs)] %}
{% for name, end in ends.items() %}
| {{ side }} | `{{ name }}` | {{ end.type }} | ({{ end.shape | join(", ") }}) |
{% endfor %}
{% endfor %}

{% if calibrator %}
`logits` are after the `calibrator` of `model.json`, so do not apply it again.
{% else %}
`logits` are the network's own, with no calibrator.
{% endif %}
`probabilities` is their softmax. On data that is unlike the training data, a probability is often too high.

## Preprocessing

The settings are those under `preprocessing` in `model.json`.

{% if form.kind == "image" %}
{% if form.files %}
{% if not form.files.as_in_training %}
The model was trained on arrays of pixels, which need only the last step. Whatever was done to make those arrays, such
as a crop, must first be done to an image file.

{% endif %}
{% if form.files.as_shown %}
1. Turn the image as its EXIF orientation says. If it has more than 8 bits, map `value_range`, or else 0 to 65535, to
   0 to 255, clipping and rounding. Lay any transparency over white. Convert it to RGB.
{% else %}
1. Convert the image to RGB as it is stored. Ignore its EXIF orientation and its transparency.
{% endif %}
{% if form.files.centre | min < 1 %}
1. Keep its middle. `centre` has the shares of the width and of the height.
{% endif %}
{% if form.files.resize == "crop" %}
1. Resize its shorter side to {{ form.shape[1] }} pixels with Pillow's `BICUBIC` filter, rounding the longer side down.
   Cut out the middle square, with its offset rounded half to even.
{% else %}
1. Resize it to a square of {{ form.shape[1] }} pixels, whatever its proportions, with Pillow's `BILINEAR` filter.
{% endif %}
   That filter smooths as it shrinks. One that does not, such as OpenCV's default, gives other predictions.
{% if form.shape[0] == 1 %}
1. Make it grey: 0.299 red + 0.587 green + 0.114 blue, rounded.
{% endif %}
{% endif %}
1. Divide the 8-bit pixels by 255, and order the axes as (channels, height, width). Do not standardise them, since the
   graph does whatever else the network needs.
{% elif form.kind == "table" %}
1. Read each of `columns` by its name, without surrounding spaces. A CSV file must have the training file's decimal
   mark, and its `separator` if it had one. Without a header, its columns are those of `header`. A cell is missing if
   its text is in `missing`, or its value in `missing_numbers`.
   - A column without `categories` holds numbers, with the mark `decimal` and perhaps the sign `symbol`, which is
     dropped: 22% is 22. With `truth`, yes and true are 1, and no and false are 0, in any letter case.
   - A category is compared in Unicode NFC, with single spaces. With `whole_numbers`, 250.0 is 250.
1. Compute one number for each entry of `inputs`, in that order.
   - With `mean`, it is (value − `mean`) / `deviation`, where a missing value is `fill`.
   - With `equals`, it is 1 if the cell equals that, and otherwise 0. There, null stands for a missing value.
{% elif form.kind == "text" %}
1. Take the text in each of `columns`, without surrounding spaces. Two columns are a pair, and stay two texts.
1. Encode the batch with `tokenizer.json`, in Hugging Face's `tokenizers` library. That file also adds the special
   tokens, cuts an example to `max_length` tokens, and pads on the right to the longest of the batch.
1. Give the graph the encodings' ids and attention masks, and their type ids if it takes them.
{% else %}
Give each example as float32 of `shape`, with its values on the scale of the training data. Do not standardise them.
{% endif %}

"""
PACKAGES = {"image": " pillow", "table": " pyarrow", "array": "", "text": " tokenizers pyarrow"}
EXAMPLES = {"image": "photos/", "table": "rows.csv", "array": "examples.npy", "text": "texts.csv"}


def readme(described: Json) -> str:
    form = described["preprocessing"]
    takes_arrays = form["kind"] == "image" and not (form["files"] and form["files"]["as_in_training"])
    example = EXAMPLES["array" if takes_arrays else form["kind"]]
    template = Template(TEMPLATE, trim_blocks=True, undefined=StrictUndefined)
    return template.render(described, form=form, packages=PACKAGES[form["kind"]], example=example)
