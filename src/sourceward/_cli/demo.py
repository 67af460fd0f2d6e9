"""The demo: real flights, with a staged change of units and codes."""

import os
import shlex
import tempfile
from pathlib import Path
from typing import Any

import joblib
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import average_precision_score

import sourceward as sw
from sourceward._errors import WriteError
from sourceward._locations import atomic_path, write_text

FOLDER = "sourceward-demo"
LABELS = 1_000


def flights(airport: str) -> tuple[Any, Any]:
    table = sw.datasets.flights()
    rows = table[table["origin"] == airport]
    return rows.drop(columns=["origin", "dest", "late"]), rows["late"]


def with_changed_feed(rows: Any) -> Any:
    return rows.assign(
        temp=(rows["temp"] - 32) / 1.8,
        dewp=(rows["dewp"] - 32) / 1.8,
        humid=rows["humid"] / 100,
        pressure=rows["pressure"] / 10,
        carrier=rows["carrier"].cat.rename_categories(str.lower),
    )


def run_demo() -> None:
    print(
        "A model that predicts late arrivals is trained on flights from Newark, then frozen.\n"
        "It must now score flights from JFK. The flights are real, but this change is staged:\n"
        "JFK's feed has temperatures in Celsius, humidity as a fraction, pressure in kPa,\n"
        "and carrier codes in lower case. No JFK label is used to adapt.\n"
    )
    newark, was_late = flights("EWR")
    model = HistGradientBoostingClassifier(max_depth=5, random_state=0).fit(newark, was_late)
    unchanged, is_late = flights("JFK")
    jfk, half = with_changed_feed(unchanged), len(unchanged) // 2

    adapted = sw.adapt(model, newark, jfk[:half])

    print(adapted, f"Average precision on {half:,} other JFK flights:", sep="\n\n")
    for caption, scorer, rows in (
        ("before adapting", model, jfk),
        ("after adapting", adapted, jfk),
        ("had the feed not changed", model, unchanged),
    ):
        score = average_precision_score(is_late[half:], scorer.predict_proba(rows[half:])[:, 1])
        print(f"  {caption:26}{score:.3f}")

    known = jfk.assign(late=is_late)
    tables = {
        "source": newark,
        "target": jfk[:half],
        "labeled": known[:LABELS],
        "rows": known[half:],
    }
    _say_what_is_next(_leave_files(adapted, tables))


def _leave_files(adapted: "sw.Adapter", tables: dict[str, Any]) -> Path:
    folder = Path(FOLDER if os.access(".", os.W_OK) else tempfile.mkdtemp(prefix=FOLDER))
    try:
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise WriteError(f"Cannot make the folder {folder}: {error.strerror}.") from error
    adapted.report(folder / "report.html")
    with atomic_path(folder / "model.joblib") as path:
        joblib.dump(adapted.model, path)
    for name, table in tables.items():
        write_text(folder / f"{name}.csv", table.to_csv(index=False, lineterminator="\n"))
    return folder


def _say_what_is_next(folder: Path) -> None:
    print(
        f"\nOpen {folder / 'report.html'} to see each column before and after its repair.\n"
        f"The model and the tables are beside it. Next, fit with {LABELS:,} labels and check "
        "the result:\n\n"
        f"  cd {shlex.quote(str(folder))}\n"
        "  sourceward fit --model model.joblib --trust-model --source source.csv \\\n"
        "      --target target.csv --labeled labeled.csv --label late -o adapter.json\n"
        "  sourceward evaluate adapter.json rows.csv --model model.joblib --trust-model "
        "--label late\n\n"
        "For your own files, see sourceward fit --help."
    )
