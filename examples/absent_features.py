"""
Train for features that go absent
=================================

If you can train a model, and know that the new domain often lacks some features, the model can lean
on the others instead. ``FeatureAbsenceClassifier`` learns that from unlabelled target rows.
"""

# %%
# A target that lacks a sensor
# ----------------------------
# Zero and NaN count as absent, so we scale the columns without centring them. As a staged fault,
# JFK reports no humidity for seven flights in ten.
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

import sourceward as sw

flights = sw.datasets.flights()
features = ["sched_dep_time", "temp", "dewp", "humid", "wind_speed", "precip", "visib"]
scaled = flights[features] / flights[features].std()
source, was_late = scaled[flights.origin == "EWR"], flights.late[flights.origin == "EWR"]
target, is_late = scaled[flights.origin == "JFK"], flights.late[flights.origin == "JFK"]
target = target.assign(humid=target.humid.mask(np.random.default_rng(0).random(len(target)) < 0.7))

# %%
# With and without the target
# ---------------------------
# Without ``X_target``, the classifier is a plain logistic regression.
models = {
    "plain": sw.FeatureAbsenceClassifier().fit(source, was_late),
    "prepared": sw.FeatureAbsenceClassifier().fit(source, was_late, X_target=target),
}
for name, model in models.items():
    chances = model.predict_proba(target)[:, 1]
    area, loss = roc_auc_score(is_late, chances), log_loss(is_late, chances)
    print(f"{name:9} ROC AUC {area:.3f}, log loss {loss:.3f}")

print(models["prepared"].absence_table().round(2))

# %%
# Where the weight went
# ---------------------
# The temperature and the dew point together imply the humidity, so they take over from it.
weights = pd.DataFrame({name: model.coef_[0] for name, model in models.items()}, index=features)
weights.plot.barh(xlabel="weight")
plt.tight_layout()
plt.show()
