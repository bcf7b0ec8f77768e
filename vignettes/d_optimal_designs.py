# %% [markdown]
# # D-optimal subsampling
#
# In a linear model, a row's worth depends on its covariates alone. So the best rows can be chosen before
# any response is seen, and they tell several times more than as many random ones.

# %%
import numpy as np
import pandas as pd
from scipy import stats

import ssppy

# %% [markdown]
# ## When the covariate's distribution is known
#
# To fit a parabola on 10% of the rows of a normal covariate, keep both tails and the middle. Those are the
# values at which the sensitivity passes its threshold.

# %%
design = ssppy.d_optimal_design(stats.norm(), alpha=0.1, degree=2)
design.summary()

# %%
design.plot()

# %% [markdown]
# With heavy tails the middle is no longer worth keeping, and a skewed covariate gets a lopsided design.

# %%
ssppy.d_optimal_design(stats.t(5), alpha=0.3).plot()

# %%
skewed = ssppy.d_optimal_design(stats.gamma(3), alpha=0.1, degree=3)
skewed.plot()

# %% [markdown]
# `accept` decides row by row, so a design can filter a stream.

# %%
rng = np.random.default_rng(0)
skewed.accept(rng.gamma(3, size=100_000)).mean()

# %% [markdown]
# For a plane in several covariates that are jointly normal or t, keep the rows with the largest Mahalanobis distance.

# %%
covariates = stats.multivariate_normal([0, 0, 0], [[1, 0.8, 0], [0.8, 1, 0], [0, 0, 4]])
several = ssppy.d_optimal_design(covariates, alpha=0.05, degree=1)
several.summary()

# %%
several.accept(covariates.rvs(100_000, random_state=rng)).mean()

# %% [markdown]
# ## When there are only the rows
#
# `ssp_lm` solves the same problem on the rows themselves, for any formula. With no response, it says which
# rows to measure.

# %%
n = 200_000
data = pd.DataFrame({"dose": rng.gamma(6, size=n), "age": rng.normal(50, 10, n)})
data["site"] = pd.Categorical(rng.choice(["north", "south", "island"], n, p=[0.6, 0.399, 0.001]))
chosen = ssppy.ssp_lm("~ dose + I(dose^2) + age + site", data, 500)
chosen.summary()

# %%
chosen.plot()

# %% [markdown]
# With a response, it fits them too. The quicker rules give up some efficiency: the last column compares each
# one's information with that of "D".

# %%
data["y"] = 2 + data.dose - 0.05 * data.dose**2 + 0.02 * data.age + rng.normal(size=n)
formula = "y ~ dose + I(dose^2) + age"
x = np.column_stack([np.ones(n), data.dose, data.dose**2, data.age])
fits = {
    criterion: ssppy.ssp_lm(formula, data, 600, criterion, rng=1)
    for criterion in ["D", "mahalanobis", "simplified", "iboss", "leverage", "uniform"]
}
sizes = pd.Series({key: np.linalg.det(x[fit.index].T @ x[fit.index]) ** (1 / 4) for key, fit in fits.items()})
pd.DataFrame({key: fit.coef for key, fit in fits.items()}).T.assign(efficiency=sizes / sizes["D"]).round(3)

# %%
fits["D"].summary()

# %% [markdown]
# ## When the model is wrong
#
# Leave out the square, and a line through the extreme rows is far from the line through all rows. The check
# against a uniform draw sees this, and the fit changes to a weighted one.

# %%
wrong = ssppy.ssp_lm("y ~ dose + age", data, 600, rng=1)
wrong.summary()

# %%
pd.DataFrame({"picked rows alone": wrong.coef_ssp, "ssp_lm": wrong.coef, "all rows": wrong.refine().coef})
