# %% [markdown]
# # A queue that can only be simulated
#
# Customers arrive at random and wait for one server. We see only the gaps between their
# departures, and want the arrival rate and the range of service times. The gaps have no tractable
# likelihood, so this is a usual test of approximate Bayesian computation (ABC).

# %%
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import pymc_postbayes as pb


def queue(rng, shortest, extra, rate, size):
    service = rng.uniform(shortest, shortest + extra, size)
    arrivals = rng.exponential(1 / rate, size).cumsum()
    work = service.cumsum()
    departures = work + np.maximum.accumulate(arrivals - work + service)
    return np.diff(departures, prepend=0)


rng = np.random.default_rng(3)
gaps = queue(rng, 1.0, 4.0, 0.2, 150)
gaps[::30] += 200  # the log was switched off five times

# %% [markdown]
# This is an ordinary `pm.Simulator` model. It needs no distance, summary or tolerance, because
# `generalize` replaces them with a loss whose bandwidth and learning rate it tunes.

# %%
with pm.Model() as model:
    shortest = pm.Uniform("shortest", 0, 10)
    extra = pm.Uniform("extra", 0, 10)
    rate = pm.Uniform("rate", 0.01, 0.33)
    pm.Simulator("gaps", queue, shortest, extra, rate, observed=gaps)

robust = pb.generalize(model)
result = pm.sample(400, tune=300, chains=2, model=robust, random_seed=1)
print(pb.summary({"generalized": result}))

# %% [markdown]
# The data came from 1, 4 and 0.2. A pilot chose how much to simulate, and `simulation_error`
# shows that this has hardly moved or widened the posterior.

# %%
print(pb.simulation_error(result, model=robust))

# %% [markdown]
# Queues simulated from the posterior follow the bulk of the data, and ignore the five outages.

# %%
levels = np.linspace(0, 1, len(gaps))
draws = result.posterior["shortest"], result.posterior["extra"], result.posterior["rate"]
for theta in np.column_stack([x.values.ravel()[::20] for x in draws]):
    plt.plot(np.sort(queue(rng, *theta, len(gaps))), levels, color="C0", alpha=0.2)
plt.plot(np.sort(gaps), levels, color="black", label="observed")
plt.xscale("log")
plt.xlabel("gap between departures")
plt.ylabel("share of gaps below")
plt.legend()
plt.show()
