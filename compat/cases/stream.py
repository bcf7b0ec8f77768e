"""R's random stream. Each case ends with a uniform, which shows that as many numbers were spent."""

import numpy as np

from compat.case import Case
from ssppy import RStream

_DRAWS = {
    "runif(5)": lambda s: s.runif(5),
    "runif(4, c(0, 2), c(1, 2))": lambda s: s.runif(4, [0, 2], [1, 2]),
    "rnorm(700)[690:700]": lambda s: s.rnorm(700)[689:],
    "rnorm(6, 1:3, c(2, 0))": lambda s: s.rnorm(6, [1, 2, 3], [2, 0]),
    "rbinom(40, 1, c(0, 0.1, 0.5, 0.9, 1))": lambda s: s.rbinom(40, 1, [0, 0.1, 0.5, 0.9, 1]),
    "sample(12)": lambda s: s.sample(12),
    "sample(1, 1)": lambda s: s.sample(1, 1),
    "sample(c(7), 3)": lambda s: s.sample([7], 3),
    "sample(c(2.5, 8, 9), 2)": lambda s: s.sample([2.5, 8, 9], 2),
    "sample(letters[1:4], 6, TRUE)": lambda s: s.sample(list("abcd"), 6, True),
    "sample(65536, 9, TRUE)": lambda s: s.sample(65536, 9, True),
    "sample(100000, 9)": lambda s: s.sample(100000, 9),
    "sample(2e7, 9)": lambda s: s.sample(2e7, 9),
    "sample(5e9, 9, TRUE)": lambda s: s.sample(5e9, 9, True),
    "sample(20, 9, TRUE, (1:20)^2)": lambda s: s.sample(20, 9, True, np.arange(1, 21) ** 2),
    "sample(21, 30, TRUE, rep(1:3, 7))": lambda s: s.sample(21, 30, True, [1, 2, 3] * 7),
    "sample(21, 15, prob = rep(1:3, 7))": lambda s: s.sample(21, 15, prob=[1, 2, 3] * 7),
    "sample(900, 1, prob = 1:900)": lambda s: s.sample(900, 1, prob=np.arange(1, 901)),
    "sample(900, 30, TRUE, rep(1, 900))": lambda s: s.sample(900, 30, True, np.ones(900)),
    "sample(5000, 30, TRUE, sqrt(1:5000))": lambda s: s.sample(5000, 30, True, np.sqrt(np.arange(1, 5001))),
    "sample(900, 30, TRUE, rep(c(0, 1, 7), 300))": lambda s: s.sample(900, 30, True, [0, 1, 7] * 300),
}


def _case(seed, code, draw):
    def ours(_):
        stream = RStream(seed)
        drawn, stream = draw(stream), RStream.from_random_seed(stream.random_seed)
        return {"drawn": drawn, "state": stream.random_seed[:6], "then": stream.runif(1)}

    r_code = f"set.seed({seed}); list(drawn = {code}, state = .Random.seed[1:6], then = runif(1))"
    return Case(f"set.seed({seed}); {code}", r_code, ours, tolerance=1e-12)


CASES = [_case(seed, code, draw) for seed in (42, -7) for code, draw in _DRAWS.items()]
