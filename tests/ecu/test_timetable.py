import json
import subprocess
from dataclasses import replace

import pytest

from camshaft.codegen.toolchain import ZIG
from camshaft.ecu.cycle import cycles
from camshaft.ecu.export import table_files
from camshaft.ecu.timetable import NoTableError, timetable
from camshaft.ecu.timetable_check import faults
from camshaft.files import write_whole
from tests.ecu.systems import ns, random_system, stage, system, task


@pytest.fixture(scope="module")
def ecu():
    first = task("a", 10, stage("cpu", 1), stage("npu", 3, switch_ns=ns(0.5)), jitter_ns=ns(1))
    return system(first, task("b", 20, stage("npu", 2, 2), priority=2))


def test_periods_that_hardly_repeat_are_shortened_a_little():
    periods = (33.3, 100, 7)
    table = timetable(system(*(task(str(x), x, stage("npu", x / 20)) for x in periods)))
    assert not table.exact and table.cycle_us == 299_700
    assert all(0.995 * x <= row.period_ms <= x for x, row in zip(periods, table.tasks, strict=True))


def test_thirty_frames_a_second_go_into_100_ms():
    (cycle,) = cycles(system(task("a", 100 / 3, stage("e", 1)), task("b", 100, stage("e", 1))))
    assert (cycle.length_us, cycle.jobs, cycle.shortening) == (100_000, {"a": 3, "b": 1}, 0)


def test_a_preemptive_engine_is_cut_and_the_other_is_not():
    tasks = task("quick", 5, stage("e", 2)), task("long", 100, stage("e", 50), priority=2)
    slots = timetable(system(*tasks, preemptive=True)).slots
    assert sum(slot.duration_us for slot in slots if slot.task == "long") == 50_000
    with pytest.raises(NoTableError, match="no order of the slots fits"):
        timetable(system(*tasks))


def test_a_pipeline_runs_on_into_the_next_cycle():
    table = timetable(
        system(task("a", 10, stage("cpu", 8), stage("npu", 8), stage("dsp", 8), deadline_ms=25))
    )
    assert table.tasks[0].response_ms == 24
    assert {slot.engine: slot.lap for slot in table.slots} == {"cpu": 0, "npu": 0, "dsp": 1}


def test_too_many_slots_are_refused():
    with pytest.raises(NoTableError, match="over 3,000 slots"):
        timetable(system(task("a", 0.1, stage("e", 0.01)), task("b", 60_000, stage("e", 0.01))))


@pytest.mark.parametrize("seed", [1, 2, 3, 4, 6, 9, 13, 14])
def test_tables_of_random_systems_pass_the_checker(seed):
    ecu = random_system(seed)
    assert faults(ecu, timetable(ecu)) == []


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"start_us": 0}, "before its input is ready"),
        ({"duration_us": 3_000}, "overruns its slot"),
        ({"duration_us": 20_000}, "overlap"),
        ({"lap": 1}, "ends late"),
        ({"work_ms": 2}, "does not do the work"),
    ],
)
def test_the_checker_names_each_fault(ecu, change, fault):
    table = timetable(ecu)
    slots = [
        x.model_copy(update=change if (x.task, x.stage) == ("a", 1) else {}) for x in table.slots
    ]
    assert any(fault in found for found in faults(ecu, table.model_copy(update={"slots": slots})))


def test_the_header_compiles_and_says_what_the_json_says(ecu, tmp_path):
    name = 'x"; */ ??/ \\ é'
    write_whole(
        table_files(
            timetable(replace(ecu, tasks=(replace(ecu.tasks[0], name=name), ecu.tasks[1]))),
            tmp_path,
        )
    )
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "timetable.h"\n'
        "int main(void) { for (int n = 0; n < CAMSHAFT_SLOT_COUNT; n++) {\n"
        'camshaft_slot x = camshaft_slots[n]; printf("%s|%s|%d|%d\\n", camshaft_engines[x.engine],'
        " camshaft_tasks[x.task].name, (int)x.start_us, (int)x.duration_us); } }\n"
    )
    command = [*ZIG, "cc", "-std=c99", "-Wall", "-Werror", "main.c", "-o", "main"]
    subprocess.run(command, cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "main"], capture_output=True, encoding="utf-8").stdout
    slots = json.loads((tmp_path / "timetable.json").read_text("utf-8"))["slots"]
    assert printed.splitlines() == [
        "{engine}|{task}|{start_us}|{duration_us}".format(**slot) for slot in slots
    ]
    assert name in printed
