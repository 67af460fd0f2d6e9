"""
Review and overrule repairs
===========================

A model that was trained on flights from Newark must score flights from JFK, and there are no
labels. We let sourceward find what it can, read its reasons, and add what only a person can know.
"""

# %%
# The frozen model
# ----------------
import matplotlib.pyplot as plt
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import average_precision_score

import sourceward as sw
from sourceward.repairs import Convert, Keep

flights = sw.datasets.flights()
features = ["sched_dep_time", "carrier", "distance", "temp", "humid", "pressure", "visib"]
source = flights[flights.origin == "EWR"]
model = HistGradientBoostingClassifier(max_depth=4, random_state=0)
model.fit(source[features], source.late)

# %%
# A feed with three faults
# ------------------------
# These are staged. Humidity is a fraction, -999 stands for a missing pressure, and the departure
# times are three hours early because the feed uses the clock of the West Coast.
clean = flights[flights.origin == "JFK"]
feed = clean.assign(
    humid=clean.humid / 100,
    pressure=clean.pressure.fillna(-999),
    sched_dep_time=clean.sched_dep_time - 300,
)
target, later = feed[:10_000], feed[10_000:]

first = sw.adapt(model, source, target)
print(first)

# %%
# Two faults are repaired, because no population of flights could give those values. The times are
# not changed, since another airport could really have earlier flights. Any repair that is suspected
# but not sure is listed in ``suggestions``.
print("In force:", first.repairs)
print("Suggested:", first.suggestions)

# %%
# Declare what you know
# ---------------------
# The feed's owner confirms the clock, and says that JFK's flights really are longer. So we keep the
# repairs that were found, add one, and tell later fits to leave the distance alone.
known = {"sched_dep_time": Convert(offset=300), "distance": Keep()}
second = sw.adapt(model, source, target, repairs=first.repairs | known)
second.save("adapter.json")
second.report("report.html")

# %%
# What each step was worth
# ------------------------
# The outcomes of other flights are used only here, to judge the result.
scores = {
    "frozen model": model.predict_proba(later[features]),
    "repairs that were found": first.predict_proba(later),
    "with the declared ones": second.predict_proba(later),
    "had nothing broken": model.predict_proba(clean[10_000:][features]),
}
precision = {name: average_precision_score(later.late, p[:, 1]) for name, p in scores.items()}

_, axes = plt.subplots(figsize=(7, 2.6), layout="constrained")
axes.bar_label(axes.barh(list(precision), list(precision.values())), fmt="%.3f", padding=3)
axes.set(xlabel="average precision", xlim=(0, 0.55))
axes.invert_yaxis()
plt.show()
