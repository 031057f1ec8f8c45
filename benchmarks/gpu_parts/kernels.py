"""Where a step's time goes on the card, under the defaults of a long run."""

from functools import partial

from torch.profiler import ProfilerActivity, profile

from shiftsweep.trainables.training.comparison import FIRST_COMPARED_STEPS

from .context import LOG, ON_GPU
from .log import Result
from .timings import WORKLOADS, Change, seconds_of, training

STEPS, SHOWN = 3, 8


def kernels_of(network: str) -> Result:
    with training(network, Change(["compile=true"] if network == "resnet50" else [])) as trainer:
        seconds_of(trainer.update, FIRST_COMPARED_STEPS)
        with profile(activities=[ProfilerActivity.CUDA if ON_GPU else ProfilerActivity.CPU]) as recorded:
            seconds_of(trainer.update, STEPS)
    events = [each for each in recorded.key_averages() if each.self_device_time_total or not ON_GPU]
    times = {each.key: (each.self_device_time_total or each.self_cpu_time_total) / STEPS / 1e3 for each in events}
    return {
        "kernels": sum(each.count for each in events) // STEPS,
        "busy_ms": sum(times.values()),
        "longest": sorted(times.items(), key=lambda item: -item[1])[:SHOWN],
    }


if __name__ == "__main__":
    LOG.run("kernels", {network: partial(kernels_of, network) for network in WORKLOADS})
