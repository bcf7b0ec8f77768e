# %% [markdown]
# # Generalised linear models: `ssp_glm`
#
# A small pilot fit tells which rows are informative. A second draw favours those, and weights undo the
# favour. The setting is that of R's vignette: 10,000 rows, six covariates with correlation 0.5, and every
# coefficient -0.5.

# %%
import numpy as np
import pandas as pd
from scipy.special import expit
from statsmodels.genmod import families

import ssppy

rng = np.random.default_rng(1)
n = 10_000
x = rng.multivariate_normal(np.zeros(6), 0.5 + 0.5 * np.eye(6), n)
data = pd.DataFrame(x, columns=[f"V{j}" for j in range(1, 7)])
data["Y"] = rng.binomial(1, expit(-0.5 - 0.5 * x.sum(axis=1)))

# %% [markdown]
# ## The default: L-optimal chances, a Poisson draw, a weighted fit

# %%
optl = ssppy.ssp_glm("Y ~ .", data, n_plt=200, n_ssp=600, family="quasibinomial", rng=2)
print(optl.summary())

# %% [markdown]
# ## Other criteria and likelihoods
#
# "optA" aims at the sum of the variances itself, for more arithmetic per row. "logOddsCorrection" fits the
# drawn rows unweighted, with an offset; it is the more precise if the model is true. "uniform" is the
# yardstick, and spends both sizes on one draw.

# %%
opta = ssppy.ssp_glm("Y ~ .", data, 200, 600, criterion="optA", likelihood="logOddsCorrection", rng=2)
uniform = ssppy.ssp_glm("Y ~ .", data, 200, 600, criterion="uniform", sampling_method="withReplacement", rng=2)
print(ssppy.compare(optL=optl, optA=opta, uniform=uniform).round(3).to_string())

# %% [markdown]
# ## What a result holds
#
# R's fields and statsmodels' methods both work.

# %%
print(optl.coef_plt.round(2).to_dict())
print(optl.subsample.head(3).round(2))
print(optl.t_test("V1 = V2"))

# %% [markdown]
# ## Any statsmodels family and link

# %%
data["cost"] = rng.gamma(2, np.exp(1 + 0.3 * data.V1) / 2)
cost = ssppy.ssp_glm("cost ~ V1 + V2", data, 200, 600, family=families.Gamma(families.links.Log()), rng=2)
print(cost.tidy().round(3))
