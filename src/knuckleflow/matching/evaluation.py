"""Both passes over a set of hands, in one process."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from knuckleflow.anatomy import Array
from knuckleflow.matching.figures import Figures
from knuckleflow.matching.roster import Roster
from knuckleflow.matching.survey import Survey, survey
from knuckleflow.matching.tally import strips, tally
from knuckleflow.matching.templates import Templates, block_size


def evaluate(matchers: Sequence[Templates], roster: Roster, *, intervals: bool = True) -> Figures:
    """The figures of one matcher, or of several combined."""
    found = survey(matchers, roster)
    impostor = tally(matchers, roster, found, roster.tiles(block_size(matchers)))
    return Figures.of(roster, found, impostor, intervals=intervals)


def impostor_distances(
    matchers: Sequence[Templates], roster: Roster, found: Survey, comparison: int, one_side: bool = False
) -> Iterator[tuple[Array, Array]]:
    """One comparison's distances of all impostor pairs, some at a time, with the model that weighed each."""
    for first, second in strips(matchers, roster, roster.tiles(block_size(matchers))):
        models = roster.models(first.images, second.images)
        distances = next(islice(found.weigher.comparisons(first.against(second), models), comparison, None))
        if distances is not None:
            chosen = roster.pairs(first.images, second.images, genuine=False) & np.isfinite(distances)
            chosen &= roster.one_side(first.images, second.images) if one_side else True
            yield distances[chosen], models[chosen]
