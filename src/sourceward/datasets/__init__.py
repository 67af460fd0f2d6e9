"""Data to try sourceward on. It comes with the package, and needs no network."""

from importlib.resources import as_file, files

import pandas as pd

__all__ = ["flights"]


def flights() -> pd.DataFrame:
    """Flights that left New York in 2013, with the weather and whether each arrived late.

    There are 20,000 random flights from each of three airports, in random order.

    Returns
    -------
    pandas.DataFrame
        A new frame of 60,000 rows, with these columns. Some weather cells are missing.

        ==================  ==============================================================
        ``origin``          The airport: EWR (Newark), JFK or LGA (LaGuardia)
        ``month``           From 1 to 12
        ``weekday``         The day's name
        ``sched_dep_time``  The scheduled departure, such as 1745 for a quarter to six
        ``carrier``         The airline's code
        ``dest``            The destination's code
        ``distance``        In miles
        ``temp``, ``dewp``  The temperature and the dew point, in Fahrenheit
        ``humid``           The relative humidity, in percent
        ``wind_speed``      In miles an hour
        ``precip``          The hour's precipitation, in inches
        ``pressure``        In millibars
        ``visib``           The visibility, in miles
        ``late``            1 if the flight arrived at least 15 minutes late, and 0 if not
        ==================  ==============================================================

    References
    ----------
    Hadley Wickham, nycflights13 (CC0), compiled from the US Bureau of Transportation Statistics
    and from ASOS weather stations.

    Examples
    --------
    >>> import sourceward as sw
    >>> flights = sw.datasets.flights()
    >>> flights.groupby("origin", observed=True).size().to_dict()
    {'EWR': 20000, 'JFK': 20000, 'LGA': 20000}
    """
    with as_file(files(__name__) / "flights.parquet") as path:
        table = pd.read_parquet(path)
    return table.astype(dict.fromkeys(["origin", "weekday", "carrier", "dest"], "category"))
