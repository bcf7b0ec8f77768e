# %% [markdown]
# # Rare features: `ssp_glm_rf`
#
# A binary covariate that is seldom 1 is known only through the few rows where it is, and a plain subsample
# holds fewer still. The setting is that of R's vignette: two rare features, and every coefficient 0.5.

# %%
import numpy as np
import pandas as pd
from scipy.special import expit

import ssppy

rng = np.random.default_rng(2)
n = 5000
data = pd.DataFrame({"Z1": rng.binomial(1, 0.04, n), "Z2": rng.binomial(1, 0.07, n)})
data[["X1", "X2"]] = rng.normal(size=(n, 2))
data["Y"] = rng.binomial(1, expit(0.5 + 0.5 * data.sum(axis=1)))

# %% [markdown]
# ## One draw, by the balance score
#
# Rare columns are found by themselves. The summary shows how many of their rows were drawn.

# %%
balanced = ssppy.ssp_glm_rf("Y ~ .", data, n_plt=300, n_ssp=700, rng=1)
print(balanced.summary())

# %% [markdown]
# ## Two draws
#
# "R-Lopt" also favours rows that a pilot finds surprising. Here the features are named, and the pilot is
# balanced too. Compare the standard errors of Z1 and Z2 with those of a uniform draw.

# %%
two_draws = ssppy.ssp_glm_rf(
    "Y ~ .", data, 300, 700, criterion="R-Lopt", balance_x_plt=True, rare_feature_index=["Z1", "Z2"], rng=1
)
uniform = ssppy.ssp_glm_rf("Y ~ .", data, 300, 700, criterion="Uni", rng=1)
print(ssppy.compare(uniform=uniform, balanced=balanced, two_draws=two_draws).round(3).to_string())

# %% [markdown]
# ## Balancing the response, and timing the steps

# %%
halves = ssppy.ssp_glm_rf("Y ~ .", data, 300, 700, balance_y_ssp=True, rng=1)
print(f"Share of events: {halves.full_y_mean:.2f} in the data, {halves.y_proportion_ssp:.2f} in the subsample")

timed = ssppy.ssp_glm_rf(
    "Y ~ .",
    data,
    300,
    700,
    criterion="R-Lopt",
    control={"poi_method": "estimated", "b": 2},
    record_stage_time=True,
)
print({step: round(seconds, 4) for step, seconds in timed.stage_time.items()})

# %% [markdown]
# ## A continuous response

# %%
data["size"] = 1 + 0.6 * data.Z1 + 0.2 * data.X1 + rng.normal(size=n)
print(ssppy.ssp_glm_rf("size ~ Z1 + X1", data, 200, 500, family="gaussian", rng=1).tidy().round(3))
