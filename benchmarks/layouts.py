"""How the docs show the results file. Each layout gives the tables and sentences of one block.

`find(table, *start)` gives the rows whose keys start so, by the rest of their keys.
"""

from statistics import geometric_mean, median

from camshaft.targets import load_target

SUITE = ("resnet18", "espnet", "twinlitenet", "yolox_nano", "fastestdet")
PEERS = {
    "sa8775p": ("Expert's W8A8", "ONNX Runtime's W8A8 flow for QNN, at its best settings"),
    "ethos-u65-512": ("onnx2tf and Vela", "onnx2tf and Vela"),
    "ethos-u85-512": ("onnx2tf and Vela", "onnx2tf and Vela"),
}
METRICS = {"top1": "top-1", "miou": "mIoU", "map": "mAP"}
MEAN = "Geometric mean"
VNNI, AVX2 = ("avx512-vnni", "normal"), ("held to avx2", "normal")


def table(heads, rows):
    lines = [[*map(str, row), *[""] * (len(heads) - len(row))] for row in (heads, *rows)]
    first, *rest = (f"| {' | '.join(line)} |".replace("|  ", "| ") for line in lines)
    return "\n".join([first, "|---" * len(heads) + "|", *rest])


def listed(words):
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def short(number):
    """Three digits, or all those before the point."""
    return f"{number:,.0f}" if number >= 99.95 else f"{number:#.3g}"


def times(ratio):
    return f"{ratio:.2f}x" if ratio < 10 else f"{ratio:.1f}x"


def ratio_cells(ratios):
    return *map(times, ratios), times(geometric_mean(ratios))


def values(rows, name):
    """Those of a figure, with both bounds where only they were kept."""
    found = [row[name] for row in rows if name in row]
    return [x for each in found for x in (each if isinstance(each, list) else [each])]


def span(rows, name, form):
    found = sorted(values(rows, name))
    return " to ".join(dict.fromkeys(format(x, form) for x in found[:1] + found[-1:]))


def suite(rows):
    return [rows[model] for model in SUITE if model in rows]


def second_suite(rows):
    return [row for model, row in rows.items() if model not in SUITE]


def across(rows, name, form="z.2f"):
    """A cell for each model of the suite."""
    return [format(rows[x][name], form) if name in rows.get(x, ()) else "" for x in SUITE]


def _speedups(rows):
    return [row["peer_cycles"] / row["cycles"] for row in rows]


def _whole_ms(row, name):
    """The latency of a row's cycles, with the call that starts them."""
    engine = load_target(row["key"][0]).engine
    return engine.vendor_step.call_ms + row[name] / (1e3 * engine.clock_mhz)


def _whole_speedups(rows):
    return [_whole_ms(row, "peer_cycles") / _whole_ms(row, "cycles") for row in rows]


def headline(find):
    def line(target, models, ratios, peer):
        return target, models, times(geometric_mean(ratios)), times(min(ratios)), peer

    lines = [
        line(f"`{target}`", "CNNs", _whole_speedups(suite(find("search", target))), peer)
        for target, (_, peer) in PEERS.items()
    ]
    modern = [x["stock_ms"] / x["ms"] for x in find("modern").values()]
    stock = "The fastest stock flow for QNN that keeps the accuracy"
    lines.insert(1, line("`sa8775p`", "Today's", modern, stock))
    on_cpu, peers = find("cpu", *VNNI), "The fastest of ONNX Runtime and OpenVINO"
    for models, rows in ("CNNs", suite(on_cpu)), ("Today's", second_suite(on_cpu)):
        lines.append(line("`cpu`, with VNNI", models, values(rows, "ratio"), peers))
    avx2 = values(suite(find("cpu", *AVX2)), "ratio")
    lines.append(line("`cpu`, held to AVX2", "CNNs", avx2, "OpenVINO, held likewise"))
    yield table(("Target", "Suite", "Times as fast", "Worst model", "Than"), lines)


def search(find):
    lines, without, builds = [], [], []
    for target, (peer, _) in PEERS.items():
        builds += (rows := suite(find("search", target)))
        for title, name in ((f"**`{target}`**", "cycles"), (peer, "peer_cycles")):
            lines.append((title, *(f"{row[name] / 1e3:,.0f}" for row in rows)))
        lines.append(("Ratio", *ratio_cells(_speedups(rows))))
        lines.append(("Ratio of whole latencies", *ratio_cells(_whole_speedups(rows))))
        if plain := values(rows, "plain_ratio"):
            lines.append(("Ratio to our plain build", *ratio_cells(plain)))
        without.append(geometric_mean(_speedups(x for x in rows if "twinlitenet" not in x["key"])))
    yield table(("Kilocycles", *SUITE, MEAN), lines)
    yield (
        f"Without twinlitenet the means against the peers are {listed(map(times, without))}. Each "
        f"build took at most {max(values(builds, 'cpu_s')):.0f} CPU seconds and "
        f"{max(values(builds, 'peak_bytes')) / 1e9:.1f} GB."
    )


def modern(find):
    if not (rows := find("modern")):
        return
    ratios = {model: x["stock_ms"] / x["ms"] for model, x in rows.items()}
    lines = [
        (
            model,
            f"{short(x['stock_ms'])} ({x['stock'].upper()})",
            short(x["ms"]) + ("†" if x["uncosted"] else ""),
            times(ratios[model]),
            x["precision"],
            f"{x['drop']:z.2f}, {x['verdict']}",
            f"{x['cpu_s'] / 60:.1f}, {x['peak_bytes'] / 1e9:.1f}",
        )
        for model, x in rows.items()
    ]
    heads = "Stock", "Camshaft", "Ratio", "Precision", "Drop", "CPU minutes, GB"
    mean = MEAN, "", "", times(geometric_mean(ratios.values()))
    yield table(("Milliseconds", *heads), [*lines, mean])


def structures(find):
    if not (rows := find("structures")):
        return
    ratios = {model: x["stock_ms"] / x["ms"] for model, x in rows.items()}
    lines = [
        (
            model,
            short(x["stock_ms"]) + ("†" if x["stock_uncosted"] else ""),
            short(x["ms"]) + ("†" if x["uncosted"] else ""),
            times(ratios[model]),
            f"{x['host_ms']:.2f}" if x["host_ms"] else "",
            f"{short(x['npu_ms'])}†" if "npu_ms" in x else "",
            f"{x['drop']:.2f}, {x['verdict']}",
        )
        for model, x in rows.items()
    ]
    heads = "Stock W8A8", "Camshaft", "Ratio", "Of that, the host", "With no host part", "Drop"
    mean = MEAN, "", "", times(geometric_mean(ratios.values()))
    yield table(("Milliseconds", *heads), [*lines, mean])
    yield (
        f"Each build took at most {max(values(rows.values(), 'cpu_s')):.0f} CPU seconds and "
        f"{max(values(rows.values(), 'peak_bytes')) / 1e9:.1f} GB."
    )


def engines(find):
    lines = [
        (
            f"`{chip}`, {plan}",
            x["parts_ms"],
            x["host_ms"],
            short(x["response_ms"]),
            short(x["rate_hz"]),
            "" if "gap_db" not in x else "Equal" if x["gap_db"] == 200 else f"{x['gap_db']:.0f} dB",
        )
        for chip in ("sa8775p", "orin")
        for plan, x in find("engines", chip).items()
    ]
    heads = (
        "Each part, ms",
        "Converting before and after, ms",
        "Response bound, ms",
        "Highest rate, Hz",
        "Against the whole",
    )
    yield table(("bev_gather on", *heads), lines)


def sram(find):
    lines = [
        (model, x["allowed_kib"], f"{x['used_kib']:.0f}", f"{x['cycles'] / 1e3:,.0f}")
        for model, x in find("sram", "ethos-u55-128").items()
    ]
    yield table(("On `ethos-u55-128`", "`--sram`, KiB", "Used, KiB", "Kilocycles"), lines)


def build_time(find):
    groups = {}
    for row in find("build_time").values():
        groups.setdefault(row["key"][0], []).append(row)
    for other, rows in groups.items():
        cpu, latency = ([x[key] / x[f"other_{key}"] for x in rows] for key in ("cpu_s", "ms"))
        lines = [
            (
                "{2}, `{1}`".format(*x["key"]),
                f"{x['other_cpu_s']:.0f} / {x['cpu_s']:.0f}",
                *(f"{ratio:.2f}" for ratio in ratios),
                f"{x['other_drop']:z.2f} / {x['drop']:z.2f}",
                x["verdict"],
            )
            for x, *ratios in zip(rows, cpu, latency, strict=True)
        ]
        lines.append((MEAN, "", *(f"{geometric_mean(each):.2f}" for each in (cpu, latency))))
        heads = "CPU seconds, then / now", "Ratio", "Latency ratio", "Points lost, then / now"
        yield table((f"Against `{other}`", *heads, "Verdict"), lines)


def build_memory(find):
    for target, x in find("build_memory", "vit_base").items():
        yield (
            f"For `{target}`, the model's {x['model_bytes'] / 1e6:.0f} MB take "
            f"{x['peak_bytes'] / 1e9:.1f} GB and {x['cpu_s']:.0f} CPU seconds."
        )


def verdicts(find):
    def share(part, whole):
        return f"{part} of {whole} ({part / whole:.1%})" if whole else ""

    titles = {kind: f"{kind.title()}s" for kind in ("classifier", "segmenter", "regressor")}
    titles |= {"all": "All", "by the measured drop": "All, by the measured drop alone"}
    rows = find("verdicts")
    lines = [
        (title, x["builds"], share(x["right"], x["met"]), share(x["found"], x["comfortable"]))
        for key, title in titles.items()
        if (x := rows.get(key))
    ]
    if lines:
        heads = "Met, and truly within 1.25x the budget", "Truly within half of it, and met"
        yield table(("", "Builds", *heads), lines)


def fresh(find):
    lines = [
        (
            x["key"][-1],
            x["verdict"],
            *(f"{x[name]:z.2f}" for name in ("measured", "expected", "bound")),
            f"`{x['data']}`",
            f"{x['drop']:z.2f} ({x['low']:z.2f} to {x['high']:z.2f})",
        )
        for x in suite(find("fresh", "sa8775p"))
    ]
    if lines:
        heads = "Measured drop", "Expected", "Bound", "Unseen data", "Drop there (95% interval)"
        yield table(("On `sa8775p`", "Verdict", *heads), lines)


def pruning(find):
    def line(x):
        peers = find("pruning_peer", *x["key"]).values()
        theirs = (f"{times(x['whole_cycles'] / y['cycles'])} for {y['drop']:z.2f}" for y in peers)
        return (
            f"{x['key'][1]}, `{x['key'][0]}`",
            f"{short(x['whole_cycles'] / 1e3)} / {short(x['cycles'] / 1e3)}",
            times(x["whole_cycles"] / x["cycles"]),
            f"{x['drop']:z.2f}, {x['verdict']}",
            f"{x['unseen_drop']:z.2f} ({x['unseen_low']:z.2f} to {x['unseen_high']:z.2f})",
            "; ".join(theirs),
            f"{x['cpu_s'] / 60:.0f}",
        )

    if rows := find("pruning").values():
        heads = "Kilocycles, whole / pruned", "Ratio", "Drop", "Unseen drop (95% interval)"
        yield table(
            ("", *heads, "Torch-Pruning: ratio, for points", "CPU minutes"), map(line, rows)
        )


def accuracy(find):
    def line(title, column, name="points"):
        rows = find("accuracy", column)
        versions = {".".join(x.split(".")[:2]) for x in values(rows.values(), "version")}
        return title.format("/".join(sorted(versions))), *across(rows, name)

    heads = (f"{x['key'][-1]}, {METRICS[x['metric']]}" for x in suite(find("accuracy", "float")))
    lines = [
        line("Float", "float"),
        line("`auto`", "auto"),
        line("`w8a8`", "w8a8"),
        line("`w8a8`, its `qdq` file on ONNX Runtime", "w8a8", "qdq_points"),
        line("`w4a8`", "w4a8"),
        line("ONNX Runtime {}, min-max", "ort"),
        line("NNCF {}, the better of two presets", "nncf"),
        line("AIMET {}, without AdaRound", "aimet"),
    ]
    yield table(("", *heads), lines)


def training(find):
    rows = find("training")
    cells = (
        "{points:.1f}",
        "{drop:.1f} ({drop_low:.1f} to {drop_high:.1f})",
        "{agreement:.1f}",
        "{sqnr_db:.1f}",
        "{steps}",
        "{cpu_s:.0f}",
    )
    lines = [(name, *(cell.format(**x) for cell in cells)) for name, x in rows.items()]
    if lines:
        yield table(
            ("", "Top-1", "Drop", "Agreement, %", "SQNR, dB", "Steps", "CPU seconds"), lines
        )


def growth(find):
    lines = [
        (
            name.title(),
            x["start"],
            f"{x['start_cpu_s']:.0f} to {x['cpu_s']:.0f}: {x['ratio']:.1f}x",
            f"{x['start_peak_bytes'] / 1e6:,.0f} to {x['peak_bytes'] / 1e6:,.0f}",
        )
        for name, x in find("growth", "cpu", "normal").items()
    ]
    yield table(("Ten times the", "From", "CPU seconds", "Peak memory, MB"), lines)


def quick(find):
    models = [find("quick", model).values() for model in SUITE]
    lines = [
        ("Points lost, at most", *(f"{max(values(x, 'drop')):z.1f}" for x in models)),
        ("Nodes that fall back", *(span(x, "fallbacks", "d") for x in models)),
    ]
    yield table(("", *SUITE), lines)
    rows = [row for model in models for row in model]
    yield (
        f"Each takes {span(rows, 'cpu_s', '.0f')} CPU seconds and at most "
        f"{max(values(rows, 'peak_bytes')) / 1e9:.1f} GB."
    )


def _cpu(rows):
    lines = [
        (
            x["key"][-1],
            short(x["ms"]),
            " / ".join(short(x[f"ort_{kind}_ms"]) for kind in ("fp32", "int8")),
            " / ".join(short(x[f"openvino_{kind}_ms"]) for kind in ("fp32", "default", "int8")),
            times(x["ratio"]),
            f"{x['share_of_peak']:.0%}",
            f"{x['load_ms']:.0f}",
            f"{x['arena_kib']:,.0f} / {x['weights_kib']:,.0f}",
        )
        for x in rows
    ]
    lines.append((MEAN, "", "", "", times(geometric_mean(values(rows, "ratio")))))
    heads = "ms", "Camshaft", "ONNX Runtime FP32 / INT8", "OpenVINO FP32 / default / INT8"
    heads += "Against the fastest", "Share of peak", "Load, ms", "Arena / weights, KiB"
    yield table(heads, lines)
    yield f"The core's measured peak is {max(values(rows, 'peak_macs_per_s')) / 1e9:.0f} GMAC/s."


def cpu(find):
    return _cpu(suite(find("cpu", *VNNI)))


def cpu_second(find):
    return _cpu(second_suite(find("cpu", *VNNI)))


def cpu_compilers(find):
    rows = find("cpu_compilers")
    titles = {"ms": "Camshaft", "ort_ms": "ONNX Runtime", "tvm_ms": "TVM", "iree_ms": "IREE"}
    lines = [
        (title, *(short(x[name]) if name in x else "failed" for x in suite(rows)))
        for name, title in titles.items()
    ]
    yield table(("ms", *(model for model in SUITE if model in rows)), lines)


def cpu_avx2(find):
    return _cpu(suite(find("cpu", *AVX2)))


def cpu_tiny(find):
    rows = find("cpu_tiny", *VNNI)
    lines = [
        (title, *(f"{1e3 * x:,.{int(x < 0.1)}f}" for x in values(rows.values(), name)))
        for title, name in (("Camshaft", "ms"), ("LiteRT's XNNPACK", "litert_ms"))
    ]
    lines.append(("Ratio", *ratio_cells(values(rows.values(), "ratio"))))
    yield table(("µs", *(name.removesuffix("_int8") for name in rows), MEAN), lines)


def aarch64(find):
    lines = [
        (name, *(f"{x[isa]:,}" for isa in ("dotprod", "i8mm")), times(x["dotprod"] / x["i8mm"]))
        for name, x in find("aarch64").items()
    ]
    yield table(("Instructions", "`neon-dotprod`", "`neon-i8mm`", "Ratio"), lines)


def cortex_m(find):
    sizes = "arena_bytes", "stack_bytes", "sram_bytes", "flash_bytes"
    lines = [
        (
            name,
            f"{x['instructions']:,}",
            f"{x['macs'] / x['instructions']:.2f}",
            f"{x['estimated_ms']:.2f}",
            *(f"{x[size] / 1024:.1f}" for size in sizes),
        )
        for name, x in find("cortex_m").items()
    ]
    heads = "Model", "Instructions", "MACs for each", "Our estimate at 500 MHz, ms"
    yield table((*heads, "Arena, KiB", "Stack", "All SRAM", "Flash"), lines)


def cpu_options(find):
    gains = (f"{times(x['gain'])} on {model}" for model, x in find("cpu_threads", *VNNI).items())
    x = find("cpu_tiled", *VNNI)["espnet"]
    yield (
        f"Two threads gain {listed(gains)}. With `--sram`, espnet's library runs in "
        f"{x['tiled_kib']:,.0f} KiB, and takes {x['slowing']:.0%} longer."
    )


def camera(find):
    if not (x := find("camera").get("normal")):
        return
    lines = [
        (title, *(f"{x[f'{name}_{kind}']:.2f}" for kind in ("images", "frames")))
        for title, name in (("The float model", "float"), ("`bundle.run`", "bundle"))
    ]
    lines.append(("The program, with its own pass and decoder", "", f"{x['program']:.2f}"))
    yield table((f"mAP on {x['samples']:,} samples", "Images", "Frames"), lines)
    yield (
        f"So the further loss is {x['excess']:z.2f}. On the frames alone, the drop from "
        f"`bundle.run` to the program is {x['bundle_frames'] - x['program']:z.2f}, with a 95% "
        f"interval of {x['low']:z.2f} to {x['high']:z.2f}."
    )


def frame_to_boxes(find):
    for x in find("frame_to_boxes", *VNNI).values():
        ours = [x[f"{stage}_ms"] for stage in ("preprocess", "network", "decode")]
        rest = x["peer_network_ms"], x["peer_decode_ms"]
        sides = {
            "Camshaft": ours,
            f"OpenCV and {x['peer']}": [x["peer_preprocess_ms"], *rest],
            "The same, resizing the planes first": [x["peer_resizing_first_ms"], *rest],
        }
        lines = [
            (title, *map(short, (*ms, sum(ms))), times(sum(ms) / sum(ours)))
            for title, ms in sides.items()
        ]
        yield table(("ms", "Preprocess", "Network", "Decode and NMS", "All", "Ratio"), lines)
        yield (
            f"The build's verdict is `{x['verdict']}`. Decoding takes "
            f"{short(x['random_decode_ms'])} ms on random outputs, and "
            f"{short(x['worst_decode_ms'])} ms where the scores rise from row to row."
        )


def out_of_range(find):
    faults = {"over_4": "4 stops over", "over_6": "6 stops over", "dead": "Dead"}
    faults |= {"garbage": "Garbage", "times_10": "Tensor x 10", "times_255": "Tensor x 255"}
    lines = [
        (
            x["key"][-1],
            f"{x['ordinary'] * x['frames']:.0f} of {x['frames']:,}",
            *(f"{x[name]:.0%}" for name in faults),
        )
        for x in suite(find("out_of_range"))
    ]
    yield table(("Flagged", "Ordinary", *faults.values()), lines)


def silicon(find):
    def cell(x):
        return f"{x['error']:.0%} ({x['models']})" if x else ""

    lines, vendor = [], "sa8775p, from QNN's cycles"
    for label in ("sa8295p", "sa8775p", "sa7255p", vendor, "orin-dla", "orin-gpu"):
        if rows := find("silicon", label):
            whole, (target, *rest) = rows["all"], label.partition(",")
            cells = (cell(rows.get(x)) for x in ("all", "w8a8", "w8a16", "fp16", "sparse"))
            inside = f"{whole['inside']:.0%}" if "inside" in whole else ""
            lines.append((f"`{target}`{''.join(rest)}", *cells, inside, rows["w8a8"]["worst"]))
    heads = "All", "`w8a8`", "`w8a16`", "FP16", "Sparse", "Inside the band"
    yield table(("Median error (architectures)", *heads, "The worst at `w8a8`"), lines)


def compilers(find):
    lines = [
        (f"`{target}`", x["networks"], f"{x['error']:.0%}", f"{x['within_2x']:.0%}")
        for target, x in find("compilers").items()
    ]
    yield table(("", "Generated networks", "Median error", "Within 2x"), lines)


def dla(find):
    rows = find("dla", "normal")
    lines = [
        ("Broken rules", *across(rows, "broken_rules", "d")),
        ("Layers", *across(rows, "layers", "d")),
        ("In FP16 on the DLA", *across(rows, "in_fp16", "d")),
        ("On the GPU", *across(rows, "on_gpu", "d")),
        ("Points lost, by `bundle.run`", *across(rows, "drop")),
        ("By the files, rounded as TensorRT is documented to", *across(rows, "files_drop")),
        ("Our estimate, ms", *across(rows, "ms")),
    ]
    yield table(("", *SUITE), lines)


def profile(find):
    targets = "sa8775p", "ethos-u85-512", "cpu"
    columns = [{k: x["ratio"] for k, x in find("profile_compiled", y).items()} for y in targets]
    models = dict.fromkeys((*SUITE, *(name for column in columns for name in column)))
    lines = [(name, *(f"{x[name]:.2f}" if name in x else "" for x in columns)) for name in models]
    errors = (f"{median(abs(ratio - 1) for ratio in x.values()):.0%}" for x in columns)
    heads = "Over that of `--compile`", *(f"`{target}`" for target in targets)
    yield table(heads, [*lines, ("Median error", *errors)])
    seconds = span(find("profile").values(), "cpu_s", ".1f")
    yield f"On the first suite, the command takes {seconds} CPU seconds."


def page(find):
    x = find("page", "report")[""]
    yield (
        f"The page of a {x['layers']:,}-layer model is {x['bytes'] / 1e3:.0f} kB, opens in "
        f"Chromium in {x['wall_s']:.2f} s, and makes {x['requests'] or 'no'} requests."
    )


def logs(find):
    lines = [
        (
            f"{float(size):,g} MB",
            f"{x['samples']:,}",
            f"{x['peak_mb']:.0f} MB",
            f"{x['cpu_s']:.1f}",
            f"{x['ratio']:.1f}x",
        )
        for size, x in sorted(find("logs").items(), key=lambda item: float(item[0]))
    ]
    yield table(("Log", "Samples", "Peak memory", "CPU seconds", "Of the peer's"), lines)


def planner(find):
    rows = find("planner", "600000").values()
    excess = [x["first_fit_bytes"] / x["capacity_bytes"] - 1 for x in rows]
    fits = sum(x["search_bytes"] <= x["capacity_bytes"] for x in rows)
    *_, second, slowest = sorted(values(rows, "cpu_s"))
    yield (
        f"They have {span(rows, 'buffers', 'd')} buffers. First fit is {min(excess):.0%} to "
        f"{max(excess):.0%} over their capacity. The search fits {fits} of {len(rows)}: the "
        f"slowest in {slowest:.1f} CPU seconds, the others in {second:.1f} or less."
    )


def bounds(find):
    x, rows = find("simulation")[""], find("bounds")
    yield (
        f"Of {x['jobs'] / 1e6:.1f} million simulated jobs in {x['systems']:,} systems, "
        f"{x['over_bound'] or 'none'} exceeded the bound."
    )
    lines = [
        (
            kind,
            *(f"{x[f'{of}_median']:.2f} / {x[f'{of}_90th']:.2f}" for of in ("all", "passing")),
            *(f"{x[name]:.0%}" for name in ("exact", "unbounded", "passing", "never_late")),
            f"{x['undecided']:.0%}",
        )
        for kind, x in rows.items()
    ]
    heads = "Systems", "Bound over the longest response seen: median / 90th percentile"
    heads += "The same, for tasks that pass", "Exact", "No bound", "Tasks that pass"
    yield table((*heads, "Never seen late", "Undecided"), lines)


def schedule_speed(find):
    rows, x = find("schedule_speed").values(), find("schedule_peer", "65%")[""]
    most = [max(values(rows, name)) for name in ("analysis_s", "synthesis_s", "timetable_s")]
    yield (
        "For 20 tasks on 4 engines, under each policy at loads of 30% to 80%, the analysis takes "
        f"at most {most[0]:.2f} CPU seconds, synthesis {most[1]:.1f} and a table {most[2]:.1f}. "
        f"On a common clock, analysis and search take {max(values(rows, 'clocked_s')):.1f}. "
        f"At a load of 65%, {x['passing']} of 100 tasks pass, against {x['peer_passing']} by "
        "response-time-analysis alone with each stage's bound as the next one's jitter; that takes "
        f"{x['ratio']:.1f}x as long."
    )


def executive(find):
    rows = find("executive")
    lines = [
        (
            name,
            x["parts"] or "",
            f"{x['finished']:,}",
            *(
                short(x[f"{figure}_ms"])
                for figure in ("p50", "p99", "longest", "bound", "deadline")
            ),
            x["over_bound"],
            x["missed"],
        )
        for name, x in rows.items()
    ]
    heads = "Task", "Parts of its model", "Jobs", "Median", "p99", "Longest", "Bound", "Deadline"
    yield table((*heads, "Over the bound", "Missed"), lines)
    for x in list(rows.values())[:1]:
        checked, differing = (sum(values(rows.values(), key)) for key in ("checked", "differing"))
        yield (
            f"It ran for {x['seconds']} s, {'with' if x['real_time'] else 'without'} a real-time "
            f"priority. Of {checked:,} jobs with a model, {differing:,} gave other outputs than "
            "the whole bundle."
        )


def thermal(find):
    lines = [
        (
            branches,
            f"{x['counted']} of {x['networks']}",
            *(f"{x[name]:.1%}" for name in ("total_error", "branch_error", "time_error")),
            x["in_interval"],
        )
        for branches, x in find("thermal").items()
    ]
    heads = "Branches", "Right number found", "Worst error of the total resistance", "Of a branch's"
    yield table((*heads, "Of a time constant", "Total inside its 95% interval"), lines)


def thermal_logs(find):
    lines = [
        (f"`{log}`", "refused")
        if x.get("refused")
        else (f"`{log}`", f"{x['rms_k']:.2f}", f"{x['max_error_k']:.2f}")
        for log, x in find("thermal_logs").items()
    ]
    yield table(("The corpus's tegrastats log", "RMS error, K", "Worst error, K"), lines)
