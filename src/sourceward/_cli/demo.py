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
from sourceward import datasets
from sourceward._errors import WriteError
from sourceward._locations import atomic_path, write_text

FOLDER = "sourceward-demo"
LABELS = 1_000
BROKEN = range(5, 9)


def flights(airport: str) -> tuple[Any, Any]:
    table = datasets.flights()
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
    year = _a_year_at_jfk(unchanged.assign(flight=unchanged.index), is_late)
    tables |= {"month_1": year[0][0], "outcomes": year[1][1]}
    folder = _leave_files(adapted, tables)
    _run_a_year(model, newark, year, folder)
    _say_what_is_next(folder)


def _a_year_at_jfk(rows: Any, is_late: Any) -> list[tuple[Any, Any]]:
    """Each month's rows, and some outcomes of the month before."""
    outcomes = rows[["flight"]].assign(late=is_late)
    months = ((month, rows[rows["month"] == month]) for month in range(1, 13))
    return [
        (
            with_changed_feed(own) if month in BROKEN else own,
            outcomes[rows["month"] == month - 1][::4],
        )
        for month, own in months
    ]


def _run_a_year(model: Any, source: Any, year: list[tuple[Any, Any]], folder: Path) -> None:
    print(
        "\nNow a year in service. The same change is staged from May to August, and a quarter\n"
        "of the outcomes come a month late. Each month's score is forecast before its labels.\n"
    )
    with tempfile.TemporaryDirectory() as home:
        live = sw.Deployment.create(Path(home, "delays"), model, source, key="flight", time="month")
        for rows, labels in year:
            live.update(rows, labels)
        live.report(folder / "deployment.html")
        history = live.history()
    print("  month  version  forecast  served  frozen")
    for own in history.itertuples():
        scores = [
            f"{score:.3f}".replace("nan", "") for score in (own.forecast, own.served, own.frozen)
        ]
        found = {"broke": own.breaks, "mended": own.mends}
        told = "; ".join(f"{word}: {', '.join(names)}" for word, names in found.items() if names)
        print(
            "  {:>5}{:9}{:>10}{:>8}{:>8}  {}".format(
                own.period, own.version, *scores, told
            ).rstrip()
        )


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
        f"\nOpen {folder / 'report.html'} to see each column before and after its repair,\n"
        f"and {folder / 'deployment.html'} to see the year.\n"
        f"The model and the tables are beside them. Next, fit with {LABELS:,} labels and check "
        "the result:\n\n"
        f"  cd {shlex.quote(str(folder))}\n"
        "  sourceward fit --model model.joblib --trust-model --source source.csv \\\n"
        "      --target target.csv --labeled labeled.csv --label late -o adapter.json\n"
        "  sourceward evaluate adapter.json rows.csv --model model.joblib --trust-model "
        "--label late\n\n"
        "For your own files, see sourceward fit --help."
    )
