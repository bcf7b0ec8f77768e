# %% [markdown]
# # Coresets
#
# A coreset is a small weighted table whose loss is close to the full data's at any coefficients. Whatever
# accepts weights can use it in the data's place.

# %%
import importlib.util

import numpy as np
import pandas as pd
from scipy import special

import ssppy

rng = np.random.default_rng(0)
n = 200_000

# %% [markdown]
# ## Counts whose rates add up
#
# With the identity link, a fit on a sample easily predicts a negative rate for some other row. A coreset's
# fit is constrained on all rows.

# %%
counts = pd.DataFrame(rng.exponential(size=(n, 2)), columns=["traffic", "rain"])
counts["crashes"] = rng.poisson(0.1 + 2 * counts.traffic + 0.5 * counts.rain)
small = ssppy.coreset("crashes ~ traffic + rain", counts, 600, "poisson-identity", rng=1)
small.summary()

# %%
small.data.head()

# %%
fit = small.fit()
fit.summary()

# %%
fit.predict(counts).min()

# %% [markdown]
# The coreset's loss follows the full loss far from the optimum too.

# %%
tried = {"the fit": fit.coef, "flat": [2.6, 0, 0], "swapped": [0.1, 0.5, 2]}
pd.DataFrame(
    {name: {"coreset": small.loss(coef), "all rows": small.loss(coef, full=True)} for name, coef in tried.items()}
).round()

# %% [markdown]
# ## A few far rows
#
# Here ten rows flatten a steep logistic trend. A uniform sample misses them, and a coreset does not.

# %%
x = rng.normal(size=n)
risks = pd.DataFrame({"x": x, "y": rng.random(n) < special.expit(3 * x)})
risks.loc[:9, ["x", "y"]] = 4000.0, False
small = ssppy.coreset("y ~ x", risks, 600, "logistic", rng=1)
uniform = ssppy.ssp_glm("y ~ x", risks, 100, 500, criterion="uniform", rng=1)
pd.DataFrame({"uniform": uniform.coef, "coreset": small.fit().coef, "all rows": small.fit().refine().coef})

# %% [markdown]
# ## Heavy-tailed errors
#
# "lq" minimises the sum of |residual|^q. Its coreset favours rows that are far out in x or in y.

# %%
noisy = pd.DataFrame({"x": x, "y": 1 + 2 * x + rng.standard_t(2.5, n)})
small = ssppy.coreset("y ~ x", noisy, 600, "lq", q=1.3, rng=1)
small.fit().plot()

# %% [markdown]
# The same loss is the likelihood of q-generalised normal errors, whose posterior PyMC samples.

# %%
if importlib.util.find_spec("pymc"):
    draws = small.posterior(rng=1, draws=500, tune=500, chains=2).posterior["coef"]
    print(draws.to_series().groupby("term").agg(["mean", "std"]))

# %% [markdown]
# ## More variables than rows
#
# Two of 20,000 markers act only together. Cross-leverage ranks the variables without fitting any model.

# %%
markers = (rng.random((120, 20_000)) < rng.uniform(0.05, 0.5, 20_000)).astype(np.int8)
markers[:, [6, 41]] = rng.random((120, 2)) < 0.5
ssppy.screen_variables(markers, markers[:, 6] & markers[:, 41], keep=5)
