"""
Serve many sites with one adapter
=================================

One model goes out to six airlines, and each sends its own feed. Two of the feeds are broken, each
in its own way. ``by=`` gives every site its own repairs, and lets the sites share what labels
teach.
"""

# %%
# The frozen model and the sites
# ------------------------------
# As staged faults, JetBlue (B6) sends humidity as a fraction, and Delta (DL) sends Celsius.
import matplotlib.pyplot as plt
from sklearn.ensemble import HistGradientBoostingClassifier

import sourceward as sw

flights = sw.datasets.flights()
features = ["sched_dep_time", "temp", "dewp", "humid", "wind_speed", "pressure", "visib"]
source = flights[flights.origin == "EWR"]
model = HistGradientBoostingClassifier(max_depth=4, random_state=0)
model.fit(source[features], source.late)

airlines = ["B6", "DL", "AA", "MQ", "9E", "US"]
feed = flights[(flights.origin != "EWR") & flights.carrier.isin(airlines)]
feed = feed[[*features, "carrier", "late"]].assign(
    humid=feed.humid.mask(feed.carrier == "B6", feed.humid / 100),
    temp=feed.temp.mask(feed.carrier == "DL", (feed.temp - 32) / 1.8),
    dewp=feed.dewp.mask(feed.carrier == "DL", (feed.dewp - 32) / 1.8),
)
target, fresh = feed[:15_000], feed[15_000:]

# %%
# One fit for all of them
# -----------------------
# Each site has 150 labels. The model does not read ``carrier``, but served rows must hold it.
labelled = target.groupby("carrier", observed=True).head(150)
adapted = sw.adapt(model, source, target, by="carrier", labeled=(labelled, "late"))
print(adapted)

# %%
# Who gains?
# ----------
# ``evaluate`` compares the frozen model with the adapted one at each site, on fresh labels.
result = adapted.evaluate(fresh, "late")
print(result)

_, axes = plt.subplots(figsize=(7, 3), layout="constrained")
for site, evidence in result.groups.items():
    axes.plot(evidence.interval, [site, site], color="C0")
    axes.plot(evidence.gain, site, "o", color="C0")
axes.axvline(0, color="grey")
axes.set(xlabel="gain in average precision, with its 90% interval")
plt.show()

# %%
# When a site mends its feed
# --------------------------
# The repair would now do harm, and ``check`` says so without any label.
mended = fresh.assign(humid=flights.humid)
for alert in adapted.check(mended).alerts:
    print(alert.site, alert.kind, alert.column)
