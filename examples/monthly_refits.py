"""
Refit each month, with labels that come late
============================================

Outcomes arrive a month late, and only for two kinds of row: those that raised an alert, and a
random audit of the rest. Each month we fit an adapter on what is known by then, and score the new
month.
"""

# %%
# The frozen model and the feed
# -----------------------------
# The model comes from Newark and serves LaGuardia. As a staged fault, humidity turns into a
# fraction in May.
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import average_precision_score

import sourceward as sw

flights = sw.datasets.flights()
features = ["sched_dep_time", "carrier", "distance", "humid", "wind_speed", "visib"]
source = flights[flights.origin == "EWR"]
model = HistGradientBoostingClassifier(max_depth=4, random_state=0)
model.fit(source[features], source.late)

feed = flights[flights.origin == "LGA"]
feed = feed.assign(humid=feed.humid.where(feed.month < 5, feed.humid / 100))

# %%
# Which rows get a label
# ----------------------
# Alerts alone would give a false picture, since they are the riskiest rows. A row's weight is one
# over its chance of being labelled, which makes the labelled rows stand for all of them.
AUDITED = 0.2
is_alert = model.predict_proba(feed[features])[:, 1] >= 0.5
is_audited = np.random.default_rng(0).random(len(feed)) < AUDITED
labelled = feed.assign(weight=np.where(is_alert, 1, 1 / AUDITED))[is_alert | is_audited]

# %%
# The monthly job
# ---------------
# ``time=`` finds the month in which the feed broke, and tests the correction on months that it was
# not learned from. Rows are known up to last month, and labels up to the month before that.
results = {}
for month in range(8, 13):
    adapted = sw.adapt(
        model,
        source,
        feed[feed.month < month],
        labeled=(labelled[labelled.month < month - 1], "late"),
        sample_weight="weight",
        time="month",
    )
    rows = feed[feed.month == month]
    results[month] = {
        "frozen": average_precision_score(rows.late, model.predict_proba(rows[features])[:, 1]),
        "adapted": average_precision_score(rows.late, adapted.predict_proba(rows)[:, 1]),
    }

print(adapted)

# %%
# A correction changes what a score means. This threshold raises as many alerts as 0.5 did before.
print(round(adapted.matching_threshold(0.5), 3))

# %%
# Month by month
# --------------
results = pd.DataFrame(results).T
print(results.round(3))
results.plot(marker="o", xlabel="month", ylabel="average precision", xticks=results.index)
plt.show()
