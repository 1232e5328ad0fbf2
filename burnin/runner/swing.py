"""The power-swing check: a ramp, then a square wave, with every GPU started on each period together."""

import asyncio
import time
from collections import defaultdict
from statistics import median

from burnin.checks.power_swing import hold_levels
from burnin.model.readings import Level
from burnin.runner.node import Target
from burnin.runner.stage import Stage

FEWEST_PERIODS = 2
LIGHTEST_LOAD = 0.02
HOLD_SECONDS = 0.5


async def swing_power(stage: Stage) -> None:
    settings, phase = stage.plan.profile.power_swing, stage.plan.swing_phase
    period, low = settings.period, max(LIGHTEST_LOAD, 1 - settings.depth)
    watts: dict[tuple[Target, float], list[float]] = defaultdict(list)

    async def hold(*levels: tuple[float, float], measured: bool = False) -> bool:
        """False once any GPU has met the power brake."""
        if any(gpu.braked for gpu in stage.domain.gpus):
            return False
        gpus, arguments = stage.gpus, {"settings": stage.plan.profile.compute, "seed": stage.plan.seed}
        answers = await asyncio.gather(
            *(gpu.load(stage.check, hold_levels, levels=[*levels], **arguments) for gpu in gpus)
        )
        for gpu, readings in zip(gpus, answers, strict=True):
            for level in readings or ():
                if measured and isinstance(level, Level) and level.watts:
                    watts[gpu, level.load].append(level.watts)
        return not any(gpu.braked for gpu in stage.domain.gpus)

    # No levels: the matrices are made first, so that no GPU starts late.
    await hold()
    ramp = stage.seconds * settings.ramp
    stairs = max(4, round(ramp / period))
    for stair in range(1, stairs + 1):
        if not await hold((stair / stairs, ramp / stairs)):
            return
    for _ in range(max(FEWEST_PERIODS, round((stage.seconds - ramp) / period))):
        wait = period / 2 if phase is None else (phase * period - time.time()) % period
        if not await hold((low, wait), (1.0, period / 2), measured=True):
            return
    for gpu in stage.gpus:
        if watts[gpu, 1.0] and watts[gpu, low]:
            peak, trough = median(watts[gpu, 1.0]), median(watts[gpu, low])
            gpu.measure(stage.check, "swing", peak - trough, "W")
            gpu.measure(stage.check, "depth", 1 - trough / peak, "ratio")
            gpu.measure(stage.check, "depth_planned", settings.depth, "ratio")
            gpu.finish(stage.check)


async def hold_load(stage: Stage, released: "asyncio.Future[None]") -> None:
    """Keep the GPUs working until the site's ramp lets this rack's load drop."""
    arguments = {
        "settings": stage.plan.profile.compute,
        "levels": [(1.0, HOLD_SECONDS)],
        "seed": stage.plan.seed,
    }
    await asyncio.wait([released], timeout=HOLD_SECONDS / 4)
    while not released.done():
        gpus = [] if any(gpu.braked for gpu in stage.domain.gpus) else stage.gpus
        loads = (gpu.load(stage.check, hold_levels, **arguments) for gpu in gpus)
        await asyncio.gather(asyncio.wait([released], timeout=HOLD_SECONDS), *loads)
