# %% [markdown]
# # A SMART with responders
#
# **Which treatment should come first, and what should follow if it fails?** In this simulated
# sequential multiple assignment randomised trial (SMART), 600 patients are randomised to therapy or
# medication. Responders carry on. The others are randomised again, to intensify their treatment or
# to add the other. The outcome is a symptom score, so lower is better.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import dtrformula as dtr

random, n = np.random.default_rng(1), 600
severity = random.normal(20, 4, n)
first = random.choice(["therapy", "medication"], n)
responded = random.random(n) < np.where(first == "medication", 0.45, 0.35)
adherence = random.uniform(0, 100, n)
second = random.choice(["intensify", "add"], n)
# Medication suits severe illness. Intensifying helps only those who take their treatment.
symptoms = (
    0.8 * severity
    - 5 * responded
    - (first == "medication") * (1 + 0.6 * (severity - 20))
    + ~responded * (second == "add") * 0.1 * (adherence - 70)
    + random.normal(0, 3, n)
)
trial = pd.DataFrame(
    {
        "severity": severity,
        "first": first,
        "responded": responded,
        "adherence": np.where(responded, np.nan, adherence),
        "second": np.where(responded, None, second),
        "symptoms": symptoms,
    }
)
print(trial.head().round(1))

# %% [markdown]
# ## Declare the design
#
# `eligible` says who faces the second decision. Responders have nothing recorded there, and keep
# their own outcome. The chances of randomisation are known, and `arms` puts the reference first.

# %%
stages = [
    dtr.Stage(
        "symptoms ~ severity",
        treatment="first",
        contrast="~ severity",
        propensity=0.5,
        arms=["therapy", "medication"],
    ),
    dtr.Stage(
        "symptoms ~ severity * first + adherence",
        treatment="second",
        contrast="~ adherence",
        propensity=0.5,
        arms=["intensify", "add"],
        eligible="!responded",
    ),
]

# %% [markdown]
# ## The embedded regimes
#
# The design holds four regimes. A responder is consistent with two of them, so their estimates are
# correlated, and `compare` allows for that.

# %%
embedded = dtr.evaluate(stages, trial, "embedded", maximize=False)
print(embedded.summary())

best = embedded.params.idxmin()
print(embedded.compare(best, simultaneous=True).round(2).to_string())

# %%
embedded.plot.values()
plt.show()

# %% [markdown]
# The best regime was picked after seeing the data, so its lead is somewhat overstated.
#
# ## Does tailoring do better?
#
# Q-learning lets the first choice depend on severity, and the second on adherence.

# %%
results = dtr.fit(stages, trial, maximize=False)
print(results.summary())

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
results.plot.contrast(trial, stage="first", ax=left)
results.plot.contrast(trial, stage="second", ax=right)
plt.show()

# %% [markdown]
# Below zero, the first-named arm leaves fewer symptoms. Where the band covers zero, the trial
# cannot tell the arms apart:

# %%
profiles = pd.DataFrame({"adherence": [20, 70, 95]})
print(profiles.join(results.contrast(profiles, stage="second")).round(2))
print("Tailored, minus the best embedded regime:", results.cv_value.gain_over_uniform)

# %% [markdown]
# ## Conclusion
#
# Of the four embedded regimes, starting with medication and adding therapy for non-responders
# leaves the fewest symptoms, though its lead over therapy with the same addition is not clear.
# Tailoring does better still, by cross-validation: start mild cases on therapy, and intensify for
# non-responders who adhere well.
