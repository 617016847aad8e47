"""Which of a model's inputs each of a sample's arrays is for."""

from collections.abc import Collection, Mapping

from camshaft.data.preprocess import Preprocess
from camshaft.data.sources import Array, Arrays
from camshaft.errors import InputError, suggest

Declared = Mapping[str, tuple[int | None, ...]]


def unfilled(names: Collection[str], preprocess: Preprocess) -> list[str]:
    for name in [*preprocess.fill, *filter(None, [preprocess.input])]:
        if name not in names:
            raise InputError(
                f"[preprocess]: the model has no input '{name}'. {suggest(name, names)}"
            )
    return [name for name in names if name not in preprocess.fill]


def _sole_input(label: str, declared: Declared, preprocess: Preprocess) -> str:
    """The input that gets an array with no name."""
    names = unfilled(declared, preprocess)
    if not names or preprocess.input not in (None, *names):
        raise InputError(
            "[preprocess]: 'fill' names the input that the samples are for. Remove it."
        )
    others = [name for name in names if name != (preprocess.input or names[0])]
    if others:
        raise InputError(
            f"{label} gives one value a sample, but the model takes {names}. Give every input by "
            f'name (a .npz or a dict), or add fill = {{ "{others[0]}" = 0 }} under [preprocess].'
        )
    return names[0]


def assign(part: Arrays, declared: Declared, preprocess: Preprocess) -> dict[str, Array]:
    label = part.label
    if None in part.arrays:
        return {_sole_input(label, declared, preprocess): part.arrays[None]}
    wanted = unfilled(declared, preprocess)
    arrays = {name: part.arrays[name] for name in declared if name in part.arrays}
    missing = [name for name in wanted if name not in arrays]
    spare = [array for name, array in part.arrays.items() if name not in declared]
    if len(wanted) == 1 and missing and part.path:
        # A file's names are often arbitrary (arr_0), and its labels may lie beside the samples.
        if len(spare) > 1:
            spare = [array for array in spare if len(array.shape) >= len(declared[wanted[0]])]
        if len(spare) == 1:
            return arrays | {wanted[0]: spare[0]}
    if missing or not arrays:
        raise InputError(
            f"{label} holds {list(part.arrays)}, but the model takes {wanted or list(declared)}. "
            "Name each array after its input."
        )
    return arrays
