"""A target's options, as Vela's arguments and configuration file."""

import configparser
import io
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Literal

from pydantic import Field

from camshaft.config import Settings, read_text, validate
from camshaft.errors import InputError, suggest
from camshaft.targets import Target, builtin_names, load_target

ARM_INI = "Arm/vela.ini"  # Vela finds this one in its own package
OWN_INI = "vela.ini"


class Options(Settings):
    accelerator: str
    system_config: str
    memory_mode: str
    vela_ini: Path | None = None
    optimise: Literal["Performance", "Size"] = "Performance"
    sram_share: float = Field(default=1.0, gt=0, le=1)  # how much of the limit Vela is told of


@dataclass(frozen=True)
class Area:
    """Where a memory mode keeps one kind of data, in the configuration file's words."""

    port: str
    memory: str

    @property
    def in_sram(self) -> bool:
        return self.memory == "Sram"


@dataclass(frozen=True)
class Setup:
    """`ini` is the text of the configuration file, where Arm's own will not do."""

    options: Options
    ini: str | None
    sram_bytes: int | None  # the target's own limit, which overrides the memory mode's
    stock_memory: bool
    constants: Area
    arena: Area
    cache: Area

    def arguments(self, sram_bytes: int | None, smallest: bool = False) -> list[str]:
        flags = {
            "--accelerator-config": self.options.accelerator,
            "--config": ARM_INI if self.ini is None else OWN_INI,
            "--system-config": self.options.system_config,
            "--memory-mode": self.options.memory_mode,
            "--optimise": "Size" if smallest else self.options.optimise,
            # Vela rewrites a GATHER before it finds that the NPU cannot run it.
            "--ignore-ops": "GATHER",
        }
        if sram_bytes is not None:
            flags["--arena-cache-size"] = str(sram_bytes)
        return [word for flag in flags.items() for word in flag]


def setup_for(target: Target) -> Setup:
    """The configuration file rules, except where the target differs from its built-in one."""
    where = f"Target '{target.name}', [options]"
    options = validate(Options, target.options, where)
    accelerators = [name for name in builtin_names() if name.startswith("ethos-u")]
    if options.accelerator not in accelerators:
        fix = suggest(options.accelerator, accelerators)
        raise InputError(f"{where}: Vela has no accelerator '{options.accelerator}'. {fix}")
    stock = load_target(options.accelerator)

    own = options.vela_ini and target.folder / options.vela_ini.expanduser()
    text = read_text(own or Path(str(files("ethosu.vela"))).parent / "config_files" / ARM_INI)
    sections = configparser.ConfigParser(interpolation=None)
    sections.optionxform = str  # type: ignore[assignment, method-assign]
    try:
        sections.read_string(text, str(options.vela_ini))
    except configparser.Error as error:
        raise InputError(f"{own} is not a Vela configuration file: {error}") from None
    wanted = {"System_Config": options.system_config, "Memory_Mode": options.memory_mode}
    for kind, name in wanted.items():
        names = [s.removeprefix(f"{kind}.") for s in sections if s.startswith(f"{kind}.")]
        if name not in names:
            fix = suggest(name, names) if names else "Add one."
            raise InputError(f"{where}: {own or ARM_INI} has no [{kind}.{name}]. {fix}")

    ini = text if own else None
    if target.engine.clock_mhz != stock.engine.clock_mhz:
        system = sections[f"System_Config.{options.system_config}"]
        system["core_clock"] = f"{target.engine.clock_mhz * 1e6:.0f}"
        sections.write(changed := io.StringIO(), space_around_delimiters=False)
        ini = changed.getvalue()
    stock_memory = not own and options.memory_mode == stock.options["memory_mode"]

    def area(kind: str) -> Area:
        port = _inherited(
            sections, f"Memory_Mode.{options.memory_mode}", f"{kind}_mem_area", "Axi0"
        )
        system = f"System_Config.{options.system_config}"
        return Area(port, _inherited(sections, system, f"{port.lower()}_port", "Sram"))

    sram_bytes = target.sram if target.sram != stock.sram else None
    return Setup(options, ini, sram_bytes, stock_memory, *map(area, ("const", "arena", "cache")))


def _inherited(sections: configparser.ConfigParser, name: str, key: str, default: str) -> str:
    """Vela itself reports a parent that is missing, or that is its own."""
    for _ in sections:
        if sections.has_option(name, key):
            return sections.get(name, key)
        name = sections.get(name, "inherit", fallback="")
    return default
