"""The documented functions that no other benchmark times, on small and large inputs and on one core."""

from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from knuckleflow.descriptors.crease import crease_template
from knuckleflow.descriptors.elp import elp
from knuckleflow.descriptors.lbp import lbp
from knuckleflow.descriptors.upright import upright_elp
from knuckleflow.identification.search import search
from knuckleflow.identification.svm import classify

from measure import timed


def main() -> None:
    threadpool_limits(1)
    rng = np.random.default_rng(0)
    for side in (100, 100, 1000):  # The first round includes loading the compiled loops.
        image = rng.integers(-3, 4, (side, side)).cumsum(0).cumsum(1).astype(np.uint8)
        times = {each.__name__: timed(partial(each, image)) for each in (elp, upright_elp, lbp, crease_template)}
        print(f"{side}x{side}:", ", ".join(f"{name} {1000 * taken:.1f} ms" for name, taken in times.items()))
    for function, counts in ((search, (100, 100, 10_000)), (classify, (100, 1000))):
        for count in counts:
            identities = np.arange(count) % 5
            features = (rng.random((5, 1000))[identities] + 8 * rng.random((count, 1000))).astype(np.float32)
            taken = timed(partial(function, features, identities))
            print(f"{function.__name__}, {count} images of 1,000 values: {taken:.2f} s")


if __name__ == "__main__":
    main()
