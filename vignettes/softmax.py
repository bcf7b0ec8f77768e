# %% [markdown]
# # Several classes: `ssp_softmax`
#
# The setting is that of R's vignette: three classes, three correlated covariates and no intercept. Against
# class 0, every coefficient is -1.5.

# %%
import numpy as np
import pandas as pd

import ssppy

rng = np.random.default_rng(1)
n = 10_000
x = rng.multivariate_normal(np.zeros(3), 0.5 + 0.5 * np.eye(3), n)
data = pd.DataFrame(x, columns=["V1", "V2", "V3"])
data["Y"] = np.argmax(np.outer(x.sum(axis=1), [1, -0.5, -0.5]) + rng.gumbel(size=(n, 3)), axis=1)

# %% [markdown]
# The default criterion, "MSPE", aims at the error of the predicted probabilities, so it does not depend on
# which class is the baseline. First a weighted fit of rows drawn with replacement.

# %%
weighted = ssppy.ssp_softmax("Y ~ . - 1", data, 200, 600, sampling_method="withReplacement", rng=1)
print(weighted.summary())

# %% [markdown]
# A Poisson draw allows the conditional likelihood, "MSCLE", which is more precise but trusts the model. The
# default, "auto", uses it unless a test finds that it disagrees with the weighted fit.

# %%
fit = ssppy.ssp_softmax("Y ~ . - 1", data, n_plt=200, n_ssp=600, rng=1)
print(f"{fit.likelihood}, with p = {fit.hausman_p:.2f} in the test")
print(ssppy.compare(weighted=weighted, auto=fit, all_rows=fit.refine()).round(3).to_string())

# %% [markdown]
# The same coefficients, summing to zero over the classes. The truth is 1, -0.5 and -0.5.

# %%
print(fit.coef_sum.round(2))
print(fit.predict(data.head(3)).round(3))
