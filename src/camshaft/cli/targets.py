"""`camshaft targets`."""

from typing import Annotated

from typer import Argument

from camshaft.cli.options import Json
from camshaft.cli.terminal import emit, show


def targets(
    name: Annotated[str | None, Argument(help="A target, or a target's TOML file.")] = None,
    as_json: Json = False,
) -> None:
    """List the targets, or one target's capabilities and limits."""
    from camshaft.backends import backend_for
    from camshaft.report.targets import target_details, target_list
    from camshaft.targets import builtin_names, load_target

    found = (
        [backend_for(load_target(name)).target] if name else list(map(load_target, builtin_names()))
    )
    if as_json:
        documents = [target.model_dump(mode="json", exclude={"folder"}) for target in found]
        emit(documents[0] if name else {"targets": documents})
    else:
        show(target_details(found[0]) if name else target_list(found))
