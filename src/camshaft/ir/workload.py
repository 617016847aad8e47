"""How much work a carried operator is, as its reader counts it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    """For all of the operator's outputs together, and at worst.

    `values` are the steps other than MACs, where they are more than one pass over its tensors.
    Without `counted`, the work may exceed both by any amount. `data_dependent` work differs from
    one input to the next, so that timing one input says little of another.
    """

    macs: int = 0
    values: int = 0
    counted: bool = True
    data_dependent: bool = False


UNKNOWN = Workload(counted=False)
