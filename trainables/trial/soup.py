"""Making one soup from finished runs, and storing it as a run."""

import json
import platform
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import torch

from ..backend.devices import describe_device, take_device
from ..backend.engine import running
from ..metrics import Scores
from ..store.files import json_bytes
from ..store.launches import PlannedSoup
from ..store.layout import RunFile
from ..store.records import History, Record, RunMetadata, SoupContents, State
from ..store.writer import Writer
from ..training.evaluation import Diverged, Evaluator
from ..training.soup import Mixer
from ..training.state import copy_weights
from .job import Job
from .outputs import RunOutputs, make_record, save_predictions
from .transfer import Content, send
from .weights import read_weights


def usable(offered: Sequence[Record]) -> list[Record]:
    """Those that a table would count. Failing any, the soup is short or diverged as its runs are."""
    scored = [record for record in offered if record.outcome != State.DIVERGED]
    return sorted([record for record in scored if not record.is_short] or scored or offered, key=lambda each: each.key)


def make_soup(
    soup: PlannedSoup, offered: Sequence[Record], job: Job, metadata: RunMetadata, writer: Writer, ticket: int
) -> None:
    """`job` is that of the first usable run. It gives the data and the network, and the batches for batch norm."""
    started, candidates = time.monotonic(), {record.key: record for record in usable(offered)}
    first, setup, device, threads = candidates[job.spec.key], job.set_up(), take_device(job.gpu), max(1, int(job.cpu))
    files: dict[RunFile, Content] = {RunFile.HISTORY: json_bytes(History(points=[]))}
    scores: Scores = {}
    members, measured = [], False
    if first.outcome != State.DIVERGED:
        with running(setup.network, device, setup.precision, setup.chunk, setup.threads(threads)) as live:
            engine = live.with_copy_of_network()
            mixer = Mixer(setup, Evaluator(engine, scoring=setup.scoring), partial(read_weights, writer.results))
            mixture = mixer.greedy(list(candidates), soup.metric) if soup.metric else mixer.uniform(list(candidates))
            members, measured = list(mixture.members), mixer.load(mixture)
            with suppress(Diverged):
                scores, predictions = mixer.evaluator.evaluate(setup.splits)
                files[RunFile.PREDICTIONS] = partial(save_predictions, predictions, setup)
                files[RunFile.WEIGHTS] = partial(torch.save, copy_weights(engine.network))
    if setup.preprocessing:
        files[RunFile.PREPROCESSING] = json.dumps(setup.preprocessing).encode()
    outputs = RunOutputs(
        outcome=first.outcome if scores else State.DIVERGED,
        step=max(candidates[key].step for key in members or candidates),
        penalty_weight=None,
        scores=scores,
        milestones=[],
        seconds=round(time.monotonic() - started, 3),
        files=files,
        averaged_steps=first.averaged_steps,
    )
    record = make_record(
        metadata,
        setup,
        outputs,
        device=describe_device(device),
        threads=threads,
        host=platform.node(),
        training_key=None,
        resumed_from=0,
        warnings=[],
    )
    contents = SoupContents(
        offered={each.key: each.finished for each in offered}, members=members, measured_batch_norm=measured
    )
    sent = {name: send(writer, metadata.key, ticket, name, content) for name, content in files.items()}
    writer.finish(ticket, record.model_copy(update={"soup": contents}), sent)
