"""Deploying a build to qemu's Cortex-M55, where any compiler's warning is an error."""

import json
import shutil
import subprocess
from unittest.mock import patch

import numpy as np

from camshaft.backends import backend_for, ports
from camshaft.codegen import toolchain
from camshaft.deployment import write_project
from camshaft.deployment.pipeline import Signature
from camshaft.execute import reference
from camshaft.passes.legalize import legalize
from camshaft.runtime import Request
from camshaft.targets import load_target
from tests.needs import need
from tests.quantized_nodes import random_feeds

STRICT = ("-Wall", "-Wextra", "-Werror")


def need_qemu():
    need(shutil.which("qemu-system-arm"), "needs qemu-system-arm")


class Project:
    """A graph, compiled for a target in `folder`."""

    def __init__(self, target, graph, folder):
        need_qemu()
        self.backend, self.folder = backend_for(load_target(str(target))), folder
        self.graph = legalize(graph, self.backend.check_support, self.backend.lowerings)
        built = self.backend.compile(self.graph, folder, None)
        self.build = self.backend.export(self.graph, folder, built, [])

    def deploy(self, output=None):
        signature, request = Signature.of_graph(self.graph), Request(self.folder, "net")
        with patch.object(toolchain, "FLAGS", (*toolchain.FLAGS, *STRICT)):
            output = output or self.folder / "project"
            return write_project(self.backend, self.build, signature, request, output)

    def start(self, program, feeds):
        stored = ports.encode(self.build.io.inputs, feeds, self.graph)
        names = [f"input-{i}.raw" for i in range(len(stored))]
        for name, value in zip(names, stored.values(), strict=True):
            value.tofile(self.folder / name)
        return run(program, "--ports", *names, "--json", "-o", "results", cwd=self.folder)

    def check(self, program=None, feeds=None):
        """Holds the program's outputs against the reference's, and gives its JSON."""
        feeds = feeds or random_feeds(self.graph)
        done = self.start(program or self.deploy().program, feeds)
        assert done.returncode == 0, done.stderr
        stored = {
            y.name: np.fromfile(self.folder / f"results/output-{i}.raw", y.dtype).reshape(y.shape)
            for i, y in enumerate(self.build.io.outputs)
        }
        found = ports.decode(self.build.io.outputs, stored, self.graph)
        for name, expected in reference.run(self.graph, feeds).items():
            np.testing.assert_array_equal(found[name], expected, str(self.graph.outputs[name].op))
        return json.loads(done.stdout)


def run(program, *words, cwd=None):
    return subprocess.run([program, *words], cwd=cwd, capture_output=True, text=True, timeout=300)
