"""TVM's and IREE's times on the first suite, beside ours and ONNX Runtime's. It has no goal.

    pip install apache-tvm iree-base-compiler iree-base-runtime
    python benchmarks/cpu_compilers.py [--models NAME ...] [--keep DIR]

Each compiles the float model for this host and runs it on one thread. TVM is not autotuned, which
takes hours a model. A compiler that fails, or whose outputs are not the model's, gets no time.
"""

import os
from pathlib import Path

import common
import numpy as np
import onnx
from runtimes import by_onnxruntime, least_times_ms, samples_of

import camshaft

OPSET = 17  # IREE reads no older one
ROUNDS = 2
MOST_ERROR = 1e-2  # of an output's largest value


def by_tvm(model, folder):
    os.environ["TVM_NUM_THREADS"] = "1"
    import tvm
    from tvm import relax
    from tvm.relax.frontend.onnx import from_onnx

    host = {"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu(), "num-cores": 1}
    target = tvm.target.Target(host)
    module = relax.transform.DecomposeOpsForInference()(from_onnx(model))
    built = tvm.compile(module, target, relax_pipeline=relax.get_default_pipeline(target))
    main = relax.VirtualMachine(built, tvm.cpu())["main"]

    def run(feeds):
        found = main(*map(tvm.runtime.tensor, feeds.values()))
        return [x.numpy() for x in (found if len(model.graph.output) > 1 else [found])]

    return run


def by_iree(model, folder):
    from iree import compiler, runtime
    from iree.compiler.tools.import_onnx import __main__ as importer

    source, text = folder / "iree.onnx", folder / "iree.mlir"
    onnx.save(model, source)
    importer.main(importer.parse_arguments([str(source), "-o", str(text)]))
    flags = ["--iree-llvmcpu-target-cpu=host", "--iree-opt-level=O3", "--iree-opt-data-tiling"]
    built = compiler.compile_file(str(text), target_backends=["llvm-cpu"], extra_args=flags)
    module = runtime.load_vm_flatbuffer(built, driver="local-sync")
    main = module[model.graph.name]

    def run(feeds):
        found = main(*feeds.values())
        return [x.to_host() for x in (found if len(model.graph.output) > 1 else [found])]

    return run


def static_model(path, feeds, folder):
    model = onnx.load(common.fused_by_onnxruntime(path, folder))
    for x in model.graph.input:
        for axis, size in zip(x.type.tensor_type.shape.dim, feeds[x.name].shape, strict=True):
            axis.dim_value = size
    model.graph.name = "main"
    if max(x.version for x in model.opset_import if not x.domain) < OPSET:
        model = onnx.version_converter.convert_version(model, OPSET)
    return model


def row(name, root):
    job, folder = common.open_recipe(name), root / name
    feeds, output = samples_of(job)[0], folder / "bundle-normal"
    common.build(common.RECIPES[name], "cpu", output, cache=root / "cache")
    runners = {"ms": camshaft.load(output).run, "ort_ms": by_onnxruntime(job.recipe.model)}
    wanted, model = runners["ort_ms"](feeds), static_model(Path(job.recipe.model), feeds, folder)
    for title, compile_ in (("tvm_ms", by_tvm), ("iree_ms", by_iree)):
        try:
            run = compile_(model, folder)
            for x, y in zip(run(feeds), wanted, strict=True):
                np.testing.assert_allclose(x, y, atol=MOST_ERROR * np.abs(y).max())
        except Exception as error:  # each compiler has errors of its own
            print(f"{name}, {title}: {str(error)[:500]}", flush=True)
        else:
            runners[title] = run
    return least_times_ms(list(runners.items()), feeds, ROUNDS)


def main():
    arguments = common.parser(__doc__, common.RECIPES).parse_args()
    with common.folder(arguments.keep) as root:
        os.environ["CAMSHAFT_CACHE"] = str(root / "cache")
        for name in arguments.models:
            common.record("cpu_compilers", (name,), **row(name, root))


if __name__ == "__main__":
    main()
