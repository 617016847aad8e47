"""The analytical model, against sums worked out by hand."""

from dataclasses import replace
from math import isfinite

import numpy as np
import pytest

from camshaft.cost import cost_fallbacks, estimate, layer_costs, node_ms
from camshaft.ir import Graph, Window, build, ops, quantized
from camshaft.partition import Placement
from camshaft.targets import Target, builtin_names, load_target
from tests import zoo

BOUNDLESS = 1e9
PIXELS = 32 * 32


def npu(sram=1 << 20, rules=(), **engine):
    """A cycle takes a millisecond, and only the array is slow."""
    figures = {
        "clock_mhz": 1e-3,
        "array": {"inputs": 16, "outputs": 16},
        "elements_per_cycle": BOUNDLESS,
        "bandwidth_gb_s": BOUNDLESS,
    }
    return Target(
        name="test",
        backend="generic",
        folder=".",
        sram=sram,
        engine=figures | engine,
        rules=dict(rules),
    )


def image(channels=16, side=32):
    return build.placeholder("x", (1, side, side, channels))


def conv(x, outputs=16, kernel=1, groups=1, **window):
    weights = np.ones((outputs, kernel, kernel, x.shape[3] // groups))
    return build.conv(x, weights, window=Window(pads=(kernel // 2,) * 4, **window))


def graph_of(y):
    nodes = Graph((), {"y": y}).nodes
    return Graph(tuple(x for x in nodes if isinstance(x.op, ops.Input)), {"y": y})


def cost(y, target, of=None, **options):
    return layer_costs(graph_of(y), target, **{"precision": "w8a8"} | options)[of or y]


@pytest.mark.parametrize(
    ("layer", "cycles", "utilisation"),
    [
        (conv(image(32), 48), PIXELS * 2 * 3, 1),
        (conv(image(17), 8), PIXELS * 2, 17 / 32 / 2),
        (conv(image(32), 32, 3, groups=32), PIXELS * 9 * 2, 1 / 16),
        (conv(image(32), 32, groups=4), PIXELS * 2, 1 / 2),
        (conv(image(3), 16, 3), PIXELS * 3, 9 / 16),
    ],
    ids=["full", "ragged", "depthwise", "grouped", "stem"],
)
def test_a_layer_fills_whole_blocks_of_the_array(layer, cycles, utilisation):
    found = cost(layer, npu())
    assert (found.ms, found.utilisation) == pytest.approx((cycles, utilisation))
    assert found.bound == "compute"


def test_a_layer_that_reads_8_bits_and_writes_16_multiplies_at_the_8_bit_rate():
    narrow = zoo.retyped(graph_of(conv(image())), np.int8).outputs["y"].inputs[0]
    x, *constants = narrow.inputs
    widened = build.convert(x, quantized(np.int16, x.element.scale))
    wide = replace(narrow, inputs=(widened, *constants), element=quantized(np.int16, 1e-3))
    target = npu(rules={"widening_layers": True})
    assert cost(wide, target).ms == pytest.approx(cost(narrow, target).ms)
    assert cost(wide, npu()).ms == pytest.approx(2 * cost(narrow, target).ms)
    lowered = wide.on(x, *constants)  # as the kernels have it
    assert node_ms(lowered, target.engine) == pytest.approx(node_ms(narrow, target.engine))


def test_a_sampler_pays_for_its_places_and_not_for_an_image_that_is_only_reshaped():
    target = npu(elements_per_cycle=1, channel_block=32, passes={"bilinear": 1})
    grid = np.zeros((1, 3, 40, 2))

    def cycles(x):
        return cost(build.apply(ops.GridSample(), x, build.constant(grid)), target).ms

    flat = build.reshape(build.placeholder("x", (1, 50 * 60)), (1, 50, 60, 1))
    assert cycles(flat) == pytest.approx(3 * 40 * 4)  # four pixels for each
    assert cycles(build.unary("tanh", flat)) == pytest.approx(50 * 60 * 32)


def test_each_dataflow_waits_for_what_it_holds():
    array = {"pixels": 32, "inputs": 4, "outputs": 4}
    shallow = conv(image(8), 4)
    assert cost(shallow, npu(array=array)).utilisation == pytest.approx(1)
    held_outputs = npu(array=array, dataflow="output-stationary")
    assert cost(shallow, held_outputs).utilisation == pytest.approx(8 / 32)
    one_pixel = conv(image(side=1))
    assert cost(one_pixel, npu()).utilisation == pytest.approx(1 / 16)
    assert cost(one_pixel, npu(dataflow="output-stationary")).utilisation == pytest.approx(1)


@pytest.mark.parametrize(
    ("precision", "cycles", "weight_bytes", "width"),
    [("w8a8", 1, 256, 1), ("w4a8", 0.5, 128, 1), ("w8a16", 4, 256, 2), ("fp16", 10, 512, 2)],
)
def test_a_precision_sets_the_speed_and_the_bytes(precision, cycles, weight_bytes, width):
    speed = {"w4a8": 2, "w8a16": 0.25, "fp16": 0.1}
    found = cost(
        conv(image()), npu(rules={"weight_bits": [8, 4]}, speed=speed), precision=precision
    )
    assert found.ms == pytest.approx(PIXELS * cycles)
    assert found.traffic_bytes == weight_bytes + 16 * 4 + 2 * PIXELS * 16 * width


def test_narrow_weights_gain_nothing_where_the_target_lacks_them():
    target, layer = npu(speed={"w4a8": 2}), conv(image())
    assert cost(layer, target, precision="w4a8") == cost(layer, target)


@pytest.mark.parametrize(
    ("pattern", "sparsity", "share"),
    [([1, 0, 0, 1], True, 0.5), ([1, 0, 0, 1], False, 1), ([1, 1, 0, 1], True, 1)],
)
def test_only_two_in_four_sparse_weights_are_quicker(pattern, sparsity, share):
    layer = build.conv(image(32), np.resize(pattern, (16, 1, 1, 32)))
    assert cost(layer, npu(rules={"sparsity": sparsity})).ms == pytest.approx(PIXELS * 2 * share)


def test_double_buffering_hides_the_shorter_of_work_and_transfer():
    layer, byte_a_cycle = conv(image()), 1e-6
    transfer = 2 * PIXELS * 16 + 256 + 64
    found = cost(layer, npu(bandwidth_gb_s=byte_a_cycle))
    assert (found.ms, found.bound) == (pytest.approx(transfer), "memory")
    in_turn = npu(bandwidth_gb_s=byte_a_cycle, double_buffering=False)
    assert cost(layer, in_turn).ms == pytest.approx(transfer + PIXELS)


def test_a_tensor_reaches_dram_only_if_neither_it_nor_a_row_tile_of_it_fits():
    middle = conv(conv(image()))
    last, weights, tensor = conv(middle), 256 + 64, PIXELS * 16
    assert cost(last, npu(), middle).traffic_bytes == weights
    assert cost(last, npu(sram=tensor), middle).traffic_bytes == weights + 2 * tensor
    assert cost(last, npu(sram=tensor, stripe_rows=4), middle).traffic_bytes == weights


def test_a_layer_over_the_sram_is_tiled_and_reads_more():
    layer, once = conv(image(256), 256, 3), 2 * PIXELS * 256 + 9 * 256 * 256 + 4 * 256
    whole, *tiled = (cost(layer, npu(sram=kib << 10)) for kib in (4096, 512, 128))
    assert (whole.tile, whole.traffic_bytes) == (None, once)
    assert all(each.tile for each in tiled)
    assert once < tiled[0].traffic_bytes < tiled[1].traffic_bytes
    assert whole.energy_mj < tiled[0].energy_mj < tiled[1].energy_mj


def test_a_fused_operator_costs_no_pass():
    y = build.unary("sigmoid", conv(image()))
    figures = {"elements_per_cycle": 4, "passes": {"lookup": 3}, "layer_cycles": 7}
    assert cost(y, npu(**figures)).ms == pytest.approx(PIXELS * 16 * 3 / 4 + 7)
    assert cost(y, npu(**figures, fuses=["Sigmoid"])).ms == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("move", "passes"),
    [
        (lambda x: build.take(x, 3, range(16, 32)), 2),
        (lambda x: build.take(x, 3, range(8, 24)), 3),
        (lambda x: build.take(x, 3, range(0, 32, 2)), 5),
        (lambda x: build.transpose(x, (0, 2, 1, 3)), 7),
        (lambda x: build.transpose(x, (0, 3, 1, 2)), 11),
    ],
)
def test_moving_data_costs_by_what_it_does_to_the_blocks(move, passes):
    table = {"move": 2, "realign": 3, "gather": 5, "transpose": 7, "shuffle": 11}
    y = move(image(32))
    found = cost(y, npu(elements_per_cycle=1, channel_block=16, passes=table))
    assert found.ms == pytest.approx(y.size * passes)


@pytest.mark.parametrize(
    ("channels", "outputs", "kind", "reads"),
    [(16, 16, "flat_read", 1), (8, 16, "thin_read", 1), (64, 100, "flat_read", 2)],
)
def test_a_port_is_read_in_short_bursts_for_each_block_of_outputs(channels, outputs, kind, reads):
    def cycles(factor):
        figures = {"channel_block": 16, "output_block": [PIXELS, 64], "bandwidth_gb_s": 1e-6}
        target = npu(**figures, transfers={kind: factor}, double_buffering=False)
        return cost(conv(image(channels), outputs), target).ms

    assert cycles(5) - cycles(4) == pytest.approx(PIXELS * channels * reads)


def test_an_image_fills_whole_blocks_of_pixels_and_each_of_a_batch_is_set_up():
    y = build.unary("tanh", x := build.placeholder("x", (3, 9, 2, 16)))
    target = npu(elements_per_cycle=1, pixel_block=8, group_cycles=1000)
    assert cost(build.binary("add", x, y), target, y).ms == pytest.approx(3 * 16 * 8 * 16 + 2000)


def test_energy_adds_up_the_work_and_the_traffic():
    energy = {"mac_pj": 1, "element_pj": 0, "sram_byte_pj": 0, "dram_byte_pj": 100}
    found = cost(conv(image()), npu(energy=energy))
    assert found.energy_mj == pytest.approx((PIXELS * 256 + 100 * found.traffic_bytes) * 1e-9)


def test_an_estimate_has_the_call_and_the_band():
    graph = graph_of(conv(conv(image())))
    fitted = estimate(graph, npu(call_ms=52, error_band=[0.5, 2]), precision="w8a8")
    assert (fitted.ms, fitted.call_ms, *fitted.band_ms) == pytest.approx((2100, 52, 1050, 4200))
    assumed = estimate(graph, npu())
    assert assumed.band_ms is None and "uncalibrated" in assumed.method


def test_an_estimate_costs_its_fallbacks_as_they_are_listed():
    middle = build.unary("sin", conv(image()))
    graph, on_host = graph_of(conv(middle)), {middle: "why"}
    target = npu(call_ms=52, error_band=[0.5, 2])
    (listed,) = cost_fallbacks(Placement(graph, on_host), target)
    found = estimate(graph, target, on_host=on_host)
    assert found.fallback_ms == listed.cost_ms > 52
    assert "the host's part is uncalibrated" in found.method


@pytest.mark.parametrize("name", builtin_names())
def test_every_operator_has_a_cost_on_every_target(name):
    graph, target = Graph((), zoo.operators()), load_target(name)
    for node, found in layer_costs(graph, target).items():
        assert isfinite(found.ms) and 0 <= found.utilisation <= 1
        in_place = () if target.engine.passes.move else ("Concat", "Pad", "Slice")
        assert found.ms > 0 or node.op.label in ("Reshape", *in_place, *target.engine.fuses)
