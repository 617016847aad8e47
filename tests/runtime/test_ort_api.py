"""Our declaration of ONNX Runtime's C API, held against its own header."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from camshaft.runtime import SOURCES
from tests.needs import need

PREFIX = Path(
    os.environ.get("CAMSHAFT_ONNXRUNTIME", Path(__file__).parents[2] / "build/onnxruntime")
)
CHECKS = """
#include <type_traits>
#include "onnxruntime_c_api.h"
#include "ort_api.h"

// How a type is passed: pointers by their depth, enums as ints, and numbers as themselves.
template <class T> struct Passed { using Is = std::conditional_t<std::is_enum_v<T>, int, T>; };
template <class T> struct Passed<T *> {
    using To = std::remove_const_t<T>;
    using Is = typename Passed<std::conditional_t<std::is_class_v<To>, void, To>>::Is *;
};
template <class R, class... P>
auto passed(R (*)(P...)) -> typename Passed<R>::Is (*)(typename Passed<P>::Is...);
#define ALIKE(ours, theirs) std::is_same_v<decltype(passed(ours)), decltype(passed(theirs))>

#define CHECK(place, result, name, parameters) \\
    static_assert(offsetof(OrtApi, name) == place * sizeof(camshaft_ort_entry), #name); \\
    static_assert(ALIKE(camshaft_ort_api().name, OrtApi().name), #name);
CAMSHAFT_ORT_FUNCTIONS(CHECK)

static_assert(offsetof(OrtApiBase, GetApi) == offsetof(camshaft_ort_base, GetApi));
static_assert(offsetof(OrtApiBase, GetVersionString) ==
              offsetof(camshaft_ort_base, GetVersionString));
static_assert(+CAMSHAFT_ORT_VERSION <= ORT_API_VERSION);
static_assert(+CAMSHAFT_ORT_LOG_ERRORS == ORT_LOGGING_LEVEL_ERROR);
static_assert(+CAMSHAFT_ORT_NO_OPTIMIZATION == ORT_DISABLE_ALL);
static_assert(+CAMSHAFT_ORT_DEVICE_ALLOCATOR == OrtDeviceAllocator);
static_assert(+CAMSHAFT_ORT_DEFAULT_MEMORY == OrtMemTypeDefault);
static_assert(+CAMSHAFT_ORT_CPU == OrtMemoryInfoDeviceType_CPU);
static_assert(+CAMSHAFT_ORT_HOST_ACCESSIBLE == OrtDeviceMemoryType_HOST_ACCESSIBLE);
"""


def header():
    found = next(PREFIX.glob("include/**/onnxruntime_c_api.h"), None)
    need(found and shutil.which("g++"), f"needs g++, and onnxruntime-cpp in {PREFIX}: see .ci/run")
    return found


def test_each_function_has_its_place_and_its_parameters():
    line = [
        "g++",
        "-std=c++17",
        "-fsyntax-only",
        f"-I{header().parent}",
        f"-I{SOURCES}",
        "-xc++",
        "-",
    ]
    done = subprocess.run(line, input=CHECKS, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_version_that_we_ask_for_has_the_last_function():
    ours = (SOURCES / "ort_api.h").read_text()
    last = re.findall(r"F\(\d+, [^,]+, (\w+),", ours)[-1]
    before = header().read_text().partition(f"ORT_API2_STATUS({last},")[0]
    version = re.findall(r"\\since Version 1\.(\d+)", before)[-1]
    assert f"CAMSHAFT_ORT_VERSION = {version}," in ours
