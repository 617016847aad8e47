"""`camshaft compare`."""

import math
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from camshaft.cli.options import CustomOps, Json, Key
from camshaft.cli.terminal import emit, say, show
from camshaft.errors import InputError
from camshaft.files import check_outputs, followed, is_sealed, sealed, write_whole


def compare(
    old: Annotated[Path, Argument(metavar="OLD", help="The baseline bundle.")],
    new: Annotated[Path, Argument(metavar="NEW", help="The bundle to judge.")],
    max_slowdown: Annotated[str, Option(metavar="PERCENT", help="Of latency.")] = "5%",
    max_growth: Annotated[str, Option(metavar="PERCENT", help="Of each kind of memory.")] = "5%",
    max_drop: Annotated[
        float | None,
        Option(metavar="POINTS", help="Default: 0.1, or 1 where chance cannot be tested."),
    ] = None,
    allow_fallbacks: Annotated[
        bool, Option("--allow-fallbacks", help="Let new nodes run on the host.")
    ] = False,
    allow_unlike: Annotated[
        bool, Option("--allow-unlike", help="Accept unlike figures, and a changed function.")
    ] = False,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML.")] = None,
    markdown: Annotated[Path | None, Option(metavar="FILE", help="Write Markdown.")] = None,
    custom_ops: CustomOps = None,
    key: Key = None,
    as_json: Json = False,
) -> None:
    """Fail if a bundle is worse than another, computes something else, or is not met."""
    from camshaft.bundle import compare as gate
    from camshaft.bundle.store import paths_read
    from camshaft.report import comparison

    if max_drop is not None and not 0 <= max_drop < math.inf:
        raise InputError(f"--max-drop {max_drop} is no number of points. Give one such as 0.5.")
    shares = _share("--max-slowdown", max_slowdown), _share("--max-growth", max_growth)
    limits = gate.Limits(*shares, max_drop, allow_fallbacks, allow_unlike)
    check_outputs([junit, markdown], [*paths_read(old), *paths_read(new)])
    result = gate.compare(old, new, limits, key, custom_ops or ())
    writers = ((junit, comparison.junit), (markdown, comparison.markdown))
    texts = {followed(path): sealed(write(result)) for path, write in writers if path}
    write_whole(texts, lambda old, _: is_sealed(old) or not old.stat().st_size)
    if as_json:
        emit(result.model_dump(mode="json"))
    else:
        show(comparison.table(result))
        say("".join(f"\n- {line}" for line in comparison.explanations(result)))
        say(f"\n{comparison.headline(result)}", "bold green" if result.ok else "bold red")
    raise Exit(0 if result.ok else 1)


def _share(option: str, text: str) -> float:
    try:
        percent = float(text.strip().removesuffix("%"))
    except ValueError:
        percent = math.nan
    if not 0 <= percent < math.inf:
        raise InputError(f"{option} {text} is not a percentage. Write one such as 5% or 2.5%.")
    if 0 < percent < 1 and "%" not in text:
        raise InputError(f"{option} {text} could be {text}% or {100 * percent:g}%. Write the %.")
    return percent / 100
