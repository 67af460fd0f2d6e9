"""
The paper's method on embeddings
================================

Zhang, Germain, Kessaci and Biernacki (ECML PKDD 2020) map each column of the target onto the
source, and use a few labels to choose the columns. A category may reach the model as an
*embedding*, which is a vector for each level. Its columns are then one *block*, and are mapped
together.
"""

# %%
# A network that takes an embedding
# ---------------------------------
# Each airline is described by two numbers: the typical length and hour of its flights. As a staged
# fault, JFK's humidity sensor responds along a curve.
import matplotlib.pyplot as plt
from sklearn.metrics import average_precision_score
from sklearn.neural_network import MLPClassifier

import sourceward as sw

flights = sw.datasets.flights().dropna(subset=["humid", "wind_speed", "visib"])
numbers, airline = ["sched_dep_time", "humid", "wind_speed", "visib"], ["airline_1", "airline_2"]
vectors = flights.groupby("carrier", observed=True)[["distance", "sched_dep_time"]].transform(
    "mean"
)
rows = flights[numbers].join(vectors.set_axis(airline, axis=1))
rows = (rows - rows.mean()) / rows.std()

source, was_late = rows[flights.origin == "EWR"], flights.late[flights.origin == "EWR"]
model = MLPClassifier((16,), early_stopping=True, learning_rate_init=0.01, random_state=0)
model.fit(source, was_late)

feed, is_late = rows[flights.origin == "JFK"], flights.late[flights.origin == "JFK"]
feed = feed.assign(humid=2**feed.humid * 3)
target, later = feed[:10_000], feed[10_000:]

# %%
# Map everything, or choose with labels
# -------------------------------------
# ``block_output="mean"`` gives the model a blend of the source's vectors, so that one call a row is
# enough. ``"greedy"`` adds one column or block at a time, for as long as the labels show a gain.
settings = {"blocks": {"airline": airline}, "block_output": "mean"}
labeled = target[:1_000], is_late[:1_000]
everything = sw.adapt(model, source, target, strategy="all", **settings)
chosen = sw.adapt(model, source, target, strategy="greedy", labeled=labeled, **settings)

for step in chosen.selection_path[1:]:
    print(f"{step.column:15} {step.score:.3f}  {'kept' if step.kept else 'not kept'}")
for name, scorer in {"frozen": model, "all": everything, "greedy": chosen}.items():
    precision = average_precision_score(is_late[10_000:], scorer.predict_proba(later)[:, 1])
    print(f"{name:7} average precision {precision:.3f}")

# %%
# What the maps do
# ----------------
# The map of the humidity undoes the curve. The airlines of JFK move towards those of Newark,
# although that difference is real. This is why mapping every column can do harm.
mapped = everything.transform(later)
_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
left.plot(later.humid, mapped.humid, ".", markersize=2)
left.set(xlabel="humidity as it arrives", ylabel="what the model gets")

before = later[airline].drop_duplicates()
moves = mapped.loc[before.index, airline] - before
right.scatter(*source[airline].drop_duplicates().to_numpy().T, color="grey", label="Newark")
right.quiver(*before.to_numpy().T, *moves.to_numpy().T, angles="xy", scale_units="xy", scale=1)
right.set(xlabel="typical length", ylabel="typical hour", title="Each JFK airline, and its image")
plt.show()
