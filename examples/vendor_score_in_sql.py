"""
Correct a vendor's score, and serve it in SQL
=============================================

A vendor sends a risk score with each row, and we cannot call its model. With some labels,
sourceward learns where that score is off, and writes the correction as one SQL query.
"""

# %%
# Rows that arrive with a score
# -----------------------------
# We play the vendor here. Its model knows the departure time and the distance but not the weather,
# and it gives points, of which more are safer.
import duckdb
import matplotlib.pyplot as plt
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import PrecisionRecallDisplay

import sourceward as sw

flights = sw.datasets.flights()
theirs, inputs = flights[flights.origin == "EWR"], ["sched_dep_time", "distance"]
vendor = LogisticRegression().fit(theirs[inputs], theirs.late)

ours = flights[flights.origin == "JFK"].drop(columns=["origin", "dest", "month"])
ours = ours.assign(
    id=ours.index, points=(600 - 50 * vendor.decision_function(ours[inputs])).round()
)
target, today = ours[:10_000], ours[10_000:]

# %%
# Learn the correction
# --------------------
# There is no source and no model. The correction may read any column, so the id is left out.
adapted = sw.adapt(
    sw.ScoreColumn("points"), None, target, labeled=(target[:2_000], "late"), ignore=["id"]
)
print(adapted.evidence.statement)

# %%
# Serve it in the database
# ------------------------
# The query gives the same probabilities as Python does.
query = adapted.to_sql("today", dialect="duckdb", keep=["id"])
database = duckdb.connect()
database.register("today", today)
served = database.sql(query).df()

print(served.head())
print(np.allclose(served.probability, adapted.predict_proba(today)[:, 1], rtol=0, atol=1e-9))

# %%
# Before and after
# ----------------
_, axes = plt.subplots(figsize=(6, 4), layout="constrained")
PrecisionRecallDisplay.from_predictions(today.late, -today.points, name="the vendor's", ax=axes)
PrecisionRecallDisplay.from_predictions(today.late, served.probability, name="corrected", ax=axes)
axes.legend(loc="upper right")
plt.show()
