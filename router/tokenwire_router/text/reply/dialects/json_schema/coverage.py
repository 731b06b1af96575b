"""Keeps account of what a grammar leaves out of the schemas that it is written from."""

from dataclasses import dataclass, field

from tokenwire_common.grammars import json_rule
from tokenwire_router.typedefs import Json


@dataclass
class Coverage:
    """The keywords that a grammar enforces.

    Only llguidance knows which patterns and bounds it can compile. So each is first taken on trust,
    and noted as a trial. If the grammar fails, the trials are compiled one by one, and the grammar
    is written again without those that failed.
    """

    failed_trials: frozenset[str] = frozenset()
    trials: dict[str, None] = field(default_factory=dict)  # grammars of one small schema each
    is_exact: bool = True  # no keyword was left out

    def compiles(self, schema: Json) -> bool:
        """Whether llguidance is taken to compile `schema`."""
        trial = f"start: {json_rule(schema)}"
        self.trials[trial] = None
        return trial not in self.failed_trials
