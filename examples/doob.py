# %% [markdown]
# # Doob's theorem
#
# Draw the next value from the posterior predictive, update on it, and repeat. The posterior mean
# then wanders, and settles on a draw from the posterior that we started with. Here the prior is a
# standard Normal and there are ten observations, so that posterior is known.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import pymc_postbayes as pb

y = np.random.default_rng(1).normal(2, 1, 10)

with pm.Model():
    pm.Normal("y", pm.Normal("theta", 0, 1), 1, observed=y)
    result = pb.sample_martingale(
        500,
        predictive=pb.PosteriorPredictive(),
        prior=True,
        paths=True,
        random_seed=1,
        progressbar=False,
    )

theta = result.posterior["theta"].values
print(
    f"Limits: {theta.mean():.2f} ± {theta.std():.2f}. Exact: {y.sum() / 11:.2f} ± {11**-0.5:.2f}."
)
pb.plot_paths(result)
plt.show()
