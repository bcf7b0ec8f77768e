# %% [markdown]
# # Data larger than memory
#
# Every function takes a path or a Dask frame in place of a table, and gives the same answer. We write a
# folder of Parquet files, fit from it, and then fit on Dask. This vignette needs the extra "dask".

# %%
import tempfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.distributed import Client
from scipy.special import expit

import ssppy

scratch = tempfile.TemporaryDirectory()
folder = Path(scratch.name)
rng, rows = np.random.default_rng(0), 200_000
for part in range(8):
    table = pd.DataFrame({"amount": rng.lognormal(3, 1, rows), "channel": rng.choice(["app", "shop", "web"], rows)})
    table["fraud"] = rng.random(rows) < expit(-9 + 0.8 * np.log(table.amount) + (table.channel == "web"))
    table["notes"] = "a column that the formula does not use is never read"
    table.to_parquet(folder / f"part.{part}.parquet")

# %% [markdown]
# ## From the folder
#
# Two passes read the three columns in use, a chunk at a time.

# %%
formula = "fraud ~ log(amount) + channel"
from_files = ssppy.ssp_relogit(formula, folder, n_plt=1000, n_ssp=5000, rng=1)
print(from_files.summary())

# %% [markdown]
# ## On Dask
#
# The passes run on the workers of the current client; this one keeps its workers in the same process. A
# row's random number is tied to its position, so the same `rng` draws the same rows.

# %%
with Client(processes=False, n_workers=2, protocol="tcp", host="127.0.0.1", dashboard_address=None):
    on_dask = ssppy.ssp_relogit(formula, dd.read_parquet(folder), n_plt=1000, n_ssp=5000, rng=1)
    exact = on_dask.refine()

print("The same rows:", np.array_equal(from_files.index, on_dask.index))
print(ssppy.compare(files=from_files, dask=on_dask, all_rows=exact).round(4).to_string())
scratch.cleanup()
