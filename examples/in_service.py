"""
A year in service
=================

A model from Newark serves LaGuardia for a year. Outcomes come a month late, and only for some
flights. Each month a job opens the deployment, gives it what is new, and exits.
"""

# %%
# The frozen model and its deployment
# -----------------------------------
import tempfile

import matplotlib.pyplot as plt
from sklearn.ensemble import HistGradientBoostingClassifier

import sourceward as sw

flights = sw.datasets.flights().reset_index(names="flight")
features = ["sched_dep_time", "carrier", "distance", "humid", "wind_speed", "visib"]
source = flights[flights.origin == "EWR"]
model = HistGradientBoostingClassifier(max_depth=4, random_state=0)
model.fit(source[features], source.late)

folder = tempfile.mkdtemp()
sw.Deployment.create(folder, model, source, key="flight", time="month")

# %%
# The monthly job
# ---------------
# As a staged fault, humidity is a fraction from May to August. A step has alerts only when a person
# must look.
feed = flights[flights.origin == "LGA"]
feed = feed.assign(humid=feed.humid.mask(feed.month.between(5, 8), feed.humid / 100))

for month in range(1, 13):
    live = sw.Deployment(folder, model)
    late = feed[feed.month == month - 1][["flight", "late"]][::3]
    step = live.update(rows=feed[feed.month == month].drop(columns="late"), labels=late)
    print(f"Month {month}. {step}")

# %%
# The record
# ----------
# ``live.report`` draws the same, and adds each version's changes.
live.report("deployment.html")
history = live.history()
history.index += 1

_, axes = plt.subplots(figsize=(7, 3), layout="constrained")
axes.fill_between(history.index, history.low, history.high, alpha=0.15, label="forecast")
history[["served", "frozen"]].plot(ax=axes, marker="o")
axes.set(xlabel="month", ylabel="average precision")
plt.show()
