"""
Sign off a migration
====================

A flight-delay model must move to a new booking system, whose export has other names, units and
codes. For a week, flights went through both systems. We learn the adapter from those two files, and
then check it on flights that it has never seen.
"""

# %%
# The frozen model
# ----------------
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

import sourceward as sw

flights = sw.datasets.flights().sample(frac=1, random_state=0).reset_index(names="flight")
flights["long_haul"] = (flights.distance >= 1500) * 1
features = ["sched_dep_time", "weekday", "origin", "long_haul", "temp", "humid", "pressure"]
source, both, later = flights[:20_000], flights[20_000:20_300], flights[30_000:]
model = HistGradientBoostingClassifier(max_depth=4, random_state=0)
model.fit(source[features], source.late)


# %%
# The new system
# --------------
# Its differences are staged, and the fit is told none of them.
def new_system(old):
    days = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
    return pd.DataFrame(
        {
            "REF": old.flight,
            "STD": old.sched_dep_time,
            "DOW": old.weekday.map({day: code for code, day in enumerate(days, 1)}).astype(int),
            "STN": old.origin.map({"EWR": "Newark", "JFK": "Kennedy", "LGA": "LaGuardia"}),
            "LEG": old.distance.map("{:,} mi".format),
            "OAT": ((old.temp - 32) / 1.8).round(1),
            "RH": old.humid / 100,
            "QNH": (old.pressure / 33.8639).round(3).fillna(-1),
        }
    )


both[["flight", *features]].to_csv("old.csv", index=False)
new_system(both).sort_values("STD").to_csv("new.csv", index=False)

# %%
# Learn the migration
# -------------------
# The pairs must go row by row, so we order both files by their key. On the command line,
# ``sourceward fit --paired old.csv new.csv --key flight=REF`` does that join.
old = pd.read_csv("old.csv", index_col="flight").sort_index()
new = pd.read_csv("new.csv", index_col="REF").loc[old.index]
target = new_system(later[:5_000])

adapted = sw.adapt(model, source, target, paired=(old, new))
print(adapted)

# %%
# Sign it off
# -----------
# Every column should be reproduced, and the model should answer alike through both systems.
pairs = adapted.summary()["pairs"]
print(pd.DataFrame(pairs["columns"]).to_string(index=False))
if pairs["same_answers"] >= 0.99 and not adapted.troubled:
    adapted.save("adapter.json")
    adapted.report("report.html")
    print("Signed off.", pairs["statement"])

# %%
# Other flights
# -------------
# Only a staged system lets us send 25,000 more flights through both.
through_old = model.predict_proba(later[5_000:][features])[:, 1]
through_new = adapted.predict_proba(new_system(later[5_000:]))[:, 1]
print(f"The same class for {np.mean((through_old > 0.5) == (through_new > 0.5)):.2%} of them.")

_, axes = plt.subplots(figsize=(4, 4), layout="constrained")
axes.plot(through_old, through_new, ".", markersize=2)
axes.set(xlabel="chance of a delay, through the old system", ylabel="through the new one")
plt.show()
