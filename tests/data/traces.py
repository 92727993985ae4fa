"""Constructed GPS traces, along one meridian in Paris or in the simulated city."""

import numpy as np
import pandas as pd

MIDNIGHT = int(pd.Timestamp("2024-01-08T00:00:00+01:00").timestamp())
CITY_MIDNIGHT = int(pd.Timestamp("2024-05-06T00:00:00+03:00").timestamp())
ORIGIN_LATITUDE = 48.85
LONGITUDE = 2.35
METRES_PER_DEGREE = 111_195


def compute_latitude(metres_north):
    return ORIGIN_LATITUDE + np.asarray(metres_north) / METRES_PER_DEGREE


def make_trace(*waypoints, interval_seconds=60):
    """Return points at constant speed between waypoints, which are (minutes since `MIDNIGHT`, metres north)."""
    minutes, metres = np.array(waypoints).T
    seconds = np.arange(60 * minutes[0], 60 * minutes[-1] + 1, interval_seconds).astype(int)
    latitude = compute_latitude(np.interp(seconds, 60 * minutes, metres)).round(7)
    return pd.DataFrame({"timestamp": MIDNIGHT + seconds, "latitude": latitude, "longitude": LONGITUDE})


def make_city_stays(city, *stays):
    """Return the user `walker`'s points for (start minute, end minute, place id) stays in the simulated city."""
    tables = []
    for start, end, poi_id in stays:
        place = city[city.poi_id == poi_id].iloc[0]
        times = CITY_MIDNIGHT + 60 * np.arange(start, end + 1)
        tables.append(pd.DataFrame({"timestamp": times, "latitude": place.latitude, "longitude": place.longitude}))
    return pd.concat(tables, ignore_index=True).assign(user_id="walker")
