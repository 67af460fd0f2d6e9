"""What sourceward-serving adds to a container that scores with LightGBM. Run `make test` first."""

import subprocess
import tempfile
import time
from pathlib import Path

import lightgbm
import pandas as pd

import sourceward as sw
from benchmarks.common import print_table

SMALL, TURNS = Path(".venv/serving").absolute(), 15
OURS = "sourceward", "narwhals", "msgspec"
NUMBERS = ["sched_dep_time", "distance", "temp", "humid", "pressure"]
START = "import lightgbm; model = lightgbm.Booster(model_file='model.txt')\n"
# A forked child's ru_maxrss starts at its parent's.
PEAK = "\nprint(next(x.split()[1] for x in open('/proc/self/status') if x.startswith('VmHWM')))"


def scripts(folder):
    flights = sw.datasets.flights()
    source, jfk = (flights[flights.origin == name] for name in ("EWR", "JFK"))
    settings = {"objective": "binary", "verbose": -1}
    model = lightgbm.train(settings, lightgbm.Dataset(source[NUMBERS], source.late), 80)
    model.save_model(folder / "model.txt")
    target = jfk.assign(temp=(jfk.temp - 32) / 1.8)
    labeled = target.sample(1_000, random_state=0), "late"
    sw.adapt(model, source, target, labeled=labeled).save(folder / "adapter.json")
    row = target[NUMBERS].dropna().iloc[0].to_dict()
    return {
        "the bare model": f"model.predict([{list(row.values())}])",
        "adapted": f"import sourceward as sw; sw.load('adapter.json', model).predict({row})",
    }


def started(script, folder):
    start = time.perf_counter()
    command = [SMALL / "bin/python", "-I", "-c", START + script + PEAK]
    peak = int(subprocess.check_output(command, cwd=folder))
    return {"seconds": time.perf_counter() - start, "peak MB": peak / 1024}


def main():
    with tempfile.TemporaryDirectory() as folder:
        jobs = scripts(Path(folder))
        turns = [{name: started(own, folder) for name, own in jobs.items()} for _ in range(TURNS)]
    print_table(pd.concat(pd.DataFrame(turn).T for turn in turns).groupby(level=0).min(), 3)
    files = (path for name in OURS for path in SMALL.glob(f"lib/*/site-packages/{name}*/**/*"))
    print(f"Installed: {sum(path.stat().st_size for path in files) / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
