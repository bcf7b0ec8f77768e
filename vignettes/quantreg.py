# %% [markdown]
# # Quantile regression: `ssp_quantreg`
#
# The setting is that of R's vignette. The spread grows with the size of the covariates, and at the 75%
# quantile every coefficient is 1.

# %%
import numpy as np
import pandas as pd
from scipy import stats

import ssppy

rng = np.random.default_rng(1)
n, tau = 10_000, 0.75
x = rng.multivariate_normal(np.zeros(6), 0.5 ** np.abs(np.subtract.outer(range(6), range(6))), n)
data = pd.DataFrame(x, columns=[f"V{j}" for j in range(1, 7)])
data["Y"] = 1 + x.sum(axis=1) + (rng.normal(size=n) - stats.norm.ppf(tau)) * np.abs(x).mean(axis=1)

# %% [markdown]
# As in R, `B * n_ssp` rows are drawn. R fits the B parts apart and takes its covariance from their spread,
# which rests on four degrees of freedom. ssppy fits them once, so it has a covariance with `boot=False` too.

# %%
fit = ssppy.ssp_quantreg("Y ~ .", data, n_plt=200, n_ssp=200, tau=tau, B=5, rng=1)
print(fit.summary())

# %% [markdown]
# `refine()` reaches the exact solution on all rows, as R's `rq` gives it.

# %%
as_in_r = ssppy.ssp_quantreg("Y ~ .", data, n_plt=200, n_ssp=200, tau=tau, B=5, replay=1)
print(ssppy.compare(default=fit, replay=as_in_r, all_rows=fit.refine()).round(3).to_string())

# %% [markdown]
# ## Several quantiles from one draw
#
# Their covariance is joint, so they can be tested against each other.

# %%
quartiles = ssppy.ssp_quantreg("Y ~ .", data, 200, 200, tau=[0.25, 0.5, 0.75], rng=1)
print(quartiles.coef.round(2))
print(quartiles.wald_test("0.25: V1 = 0.75: V1"))
