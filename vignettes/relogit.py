# %% [markdown]
# # Rare events: `ssp_relogit`
#
# When events are rare, they hold nearly all the information. `ssp_relogit` keeps every one and samples the
# other rows. We rebuild the example of R's `subsampling` package, get R's table digit for digit, and then
# fit the same data with ssppy's defaults.

# %%
import numpy as np
import pandas as pd
from scipy.special import expit

import ssppy

# %% [markdown]
# `RStream(2)` is R's random stream after `set.seed(2)`. R's `MASS::mvrnorm` multiplies normals by the
# eigenvectors of the covariance. Their signs are arbitrary, so we give them R's.

# %%
stream = ssppy.RStream(2)
n, d = 20_000, 6
values, vectors = np.linalg.eigh(0.5 ** np.abs(np.subtract.outer(range(d), range(d))))
root = (vectors * np.sqrt(values))[:, ::-1]
root *= np.sign(root[0]) * [-1, 1, -1, 1, 1, -1]

x = stream.rnorm(n * d).reshape(d, n).T @ root.T
data = pd.DataFrame(x, columns=[f"V{j + 1}" for j in range(d)])
data["Y"] = stream.rbinom(n, 1, expit(-6 - 0.5 * x.sum(axis=1)))
print(f"{data.Y.sum()} events in {n:,} rows")

# %% [markdown]
# ## R's very numbers
#
# `replay=` continues the stream and follows R's recipe. R prints 886 rows, and an intercept of -5.7329 with
# a standard error of 0.1410.

# %%
as_in_r = ssppy.ssp_relogit("Y ~ .", data, 200, 600, "optA", "logOddsCorrection", replay=stream)
print(as_in_r.summary())

# %% [markdown]
# ## The default fit
#
# R combines the pilot and the subsample as if they were independent, though they share events, so its
# intervals are too short. By default ssppy fits once on the union of the two.

# %%
fit = ssppy.ssp_relogit("Y ~ .", data, n_plt=200, n_ssp=600, criterion="optA", rng=2)
print(fit.summary())

# %% [markdown]
# `refine()` goes on to the fit of all rows. The truth is -6 for the intercept and -0.5 for each slope.

# %%
print(ssppy.compare(replay=as_in_r, default=fit, all_rows=fit.refine()).round(4).to_string())
