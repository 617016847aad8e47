"""A BEV model on one engine, and in parts on several: an SA8775P's NPUs, or Orin's DLAs and GPU.

    python benchmarks/engines.py [--chips NAME ...] [--keep DIR]

Each plan's parts are compiled from one default build. It exits with 1 unless every plan passes with
parts that hold their check, and the pipeline's NPUs can keep a higher rate than one NPU can.
"""

import json

import common
from structures import write_recipe

from camshaft.ecu.schedule import plan_ecu, schedule

MODEL, PERIOD_MS = "bev_gather", 100
NPUS, ORIN = ["npu0", "npu1"], ["dla0", "dla1", "gpu"]
TARGETS = {"sa8775p": "sa8775p", "orin": "orin-dla"}
PLANS = {
    "sa8775p": {
        "one NPU": {"engine": "npu0"},
        "two NPUs as a pipeline": {"across": NPUS},
        "two NPUs by camera": {"across": NPUS, "by": "camera"},
    },
    "orin": {
        "one DLA": {"engine": "dla0"},
        "two DLAs and the GPU as a pipeline": {"across": ORIN},
        "two DLAs and the GPU by camera": {"across": ORIN, "by": "camera", "join": "gpu"},
    },
}
ECU = """\
extends = "{chip}"
margins = {{ vendor_estimate = "0%", model_estimate = "0%" }}
task = [{{ name = "bev", period = "{period_ms}ms", stages = [{{ {stage} }}] }}]
"""


def planned_figures(chip, bundle, stage):
    keys = (f"{key} = {json.dumps(x)}" for key, x in {"bundle": bundle.name, **stage}.items())
    path = bundle.with_name("ecu.toml")
    path.write_text(ECU.format(chip=chip, period_ms=PERIOD_MS, stage=", ".join(keys)), "utf-8")
    planned = plan_ecu(path)
    result, (way,) = schedule(planned), planned.outcome.plan.ways
    (task,) = result.tasks
    times_ms = [x.time_ms for x in task.stages if x.origin.bundle]
    used = {x.engine for x in task.stages if x.origin.bundle}
    hosted_ms = (x.time_ns / 1e6 for x in (*way.before, *way.after))
    return {
        "parts": len(times_ms),
        "parts_ms": ", ".join(f"{ms:.3f}" for ms in times_ms),
        "host_ms": ", ".join(f"{ms:.3f}" for ms in hosted_ms),
        "response_ms": task.response_ms,
        "rate_hz": 1e3 / PERIOD_MS / max(x.utilisation for x in result.engines if x.name in used),
        "passes": result.schedulable,
        **({"gap_db": way.parts.record.gap_db} if way.parts else {}),
    }


def main():
    parser = common.parser(__doc__)
    common.add_choices(parser, "--chips", PLANS, default=list(PLANS))
    arguments, rows = parser.parse_args(), {}
    with common.folder(arguments.keep) as root:
        recipe = write_recipe(MODEL, root / MODEL)
        for chip in arguments.chips:
            common.build(recipe, TARGETS[chip], bundle := root / MODEL / f"{TARGETS[chip]}-auto")
            for plan, stage in PLANS[chip].items():
                rows[plan] = planned_figures(chip, bundle, stage)
                common.record("engines", (chip, plan), **rows[plan])
    misses = [f"{plan}: it does not pass." for plan, row in rows.items() if not row["passes"]]
    both = rows.get("two NPUs as a pipeline")
    if both and (both["parts"] != len(NPUS) or both["rate_hz"] <= rows["one NPU"]["rate_hz"]):
        misses.append("The pipeline on both NPUs is not two parts that keep a higher rate.")
    common.exit_with(misses)


if __name__ == "__main__":
    main()
