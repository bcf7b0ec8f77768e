# %% [markdown]
# # Bayesian regression on large data
#
# A linear model's likelihood depends on the rows only through a small summary. `mr_regression` finds that
# summary exactly and `raproj` approximately, each in one pass. A posterior then costs the same for any N.

# %%
import importlib.util

import numpy as np
import pandas as pd

import ssppy

rng = np.random.default_rng(0)
n = 200_000
data = pd.DataFrame(rng.normal(size=(n, 6)), columns=[f"x{j}" for j in range(1, 7)])
school = rng.integers(20, size=n)
data["school"] = pd.Categorical([f"s{number:02}" for number in school])
data["y"] = 1 + 0.5 * data.x1 - 0.3 * data.x2 + rng.normal(0, 0.01, 20)[school] + rng.normal(size=n)

# %% [markdown]
# ## Flat and normal priors
#
# These have a closed form, and need no sampler.

# %%
formula = "y ~ x1 + x2 + x3 + x4 + x5 + x6"
exact = ssppy.mr_regression(formula, data)
exact.posterior()

# %% [markdown]
# A sketch's posterior is wider, since it includes the error of the sketch. A prior weighs what it would on all
# rows, so it must be about as narrow as their standard errors, 0.002 here, to shrink an estimate much.

# %%
sketch = ssppy.raproj(data, obs_sketch=500, method="sparse", formula=formula, rng=1)
prior = ssppy.NormalPrior(mean=0, scale={"x3": 0.002, "x4": 0.002, "x5": 0.002, "x6": 0.002})
ssppy.compare(exact=exact.posterior(prior), sketch=sketch.posterior(prior), flat=sketch.posterior()).round(3)

# %% [markdown]
# Independent draws answer any other question, such as the chance that one effect is over 1.5 times another.

# %%
draws = sketch.posterior(prior).sample(10_000, rng=1)
(draws.x1 > -1.5 * draws.x2).mean()

# %% [markdown]
# ## The Bayesian lasso
#
# The remaining priors are sampled by PyMC, from the extra "bayes", and give ArviZ's object. `QNormalPrior`
# has the density exp(-|coef / scale|^q / q): q = 1 is the lasso, 2 is normal, and 10 is nearly uniform. The
# scale is learned unless it is given. These runs are short; the default is four chains of 1,000 draws.

# %%
has_pymc = importlib.util.find_spec("pymc") is not None
short = {"chains": 2, "draws": 400, "tune": 400, "rng": 1}

if has_pymc:
    import arviz

    lasso = sketch.posterior(ssppy.QNormalPrior(q=1), **short)
    print(arviz.summary(lasso, var_names=["coef", "scale"]))
else:
    print('Install ssppy with its extra "bayes" to run this part.')

# %% [markdown]
# ## A hierarchical model
#
# The schools differ by little more than the noise in their means. A hierarchical prior learns how much they
# truly differ (0.01), and draws their effects together by that much.

# %%
by_school = ssppy.mr_regression("y ~ 0 + school + x1 + x2", data)

if has_pymc:
    pooled = by_school.posterior(ssppy.HierarchicalPrior("school"), **short)
    print(arviz.summary(pooled, var_names=["scale"], round_to=4))
    means = pooled.posterior["coef"].mean(["chain", "draw"]).to_series()
    print(pd.DataFrame({"alone": by_school.coef, "pooled": means}).filter(like="school", axis=0).std())
