"""Every spelling of a time gives the same instant, or a message."""

import os
import subprocess
import sys

import pytest

from ppd_jax.errors import UserError
from tests.data.logs import read, utc, write

MOMENT = utc(2021, 3, 25, 14, 5, 9)  # 1,616,681,109 seconds.
MINUTE = utc(2021, 3, 25, 14, 5)
DAY = utc(2021, 3, 25)


def times(folder, *values, **settings):
  rows = "".join(f"u{n:02}\ti\t{value}\n" for n, value in enumerate(values))
  return read(folder, "user\titem\ttime\n" + rows, **settings).times.tolist()


def test_dates_in_words_and_figures(tmp_path):
  spellings = {
    "2021-03-25 14:05:09": MOMENT,
    "2021-03-25T14:05:09Z": MOMENT,
    "2021-03-25T14:05:09.000000001Z": MOMENT + 1,
    "2021-03-25T16:05:09.123456789+02:00": MOMENT + 123456789,
    "2021-03-25 19:35:09 +0530": MOMENT,
    "2021-03-25 09:05:09-05": MOMENT,
    "2021-03-26T01:05:09+11:00": MOMENT,
    "2021-03-25 14:05:09 UTC": MOMENT,
    "2021-03-25 14:05:09,5": MOMENT + 500_000_000,
    "2021-03-25T14:05": MINUTE,
    "2021/3/25 2:05:09 PM": MOMENT,
    "2021/3/25 12:00 AM": DAY,
    "2021/3/25 12:00\u202fp.m.": utc(2021, 3, 25, 12),
    "2021-03-25": DAY,
    "20210325T140509Z": MOMENT,
    "25.03.2021 14:05": MINUTE,
    "25-Mar-21": DAY,
    "25 March 2021, 14:05": MINUTE,
    "March 25th, 2021 at 2:05pm": MINUTE,
    "Thu Mar 25 06:05:09 -0800 2021": MOMENT,
    "Thu, 25 Mar 2021 14:05:09 GMT": MOMENT,
    "1969-12-31 23:59:59": -(10**9),
  }
  found = times(tmp_path, *spellings)
  assert dict(zip(spellings, found, strict=True)) == spellings


@pytest.mark.parametrize(
  ("value", "expected"),
  [
    ("1616681109", MOMENT),
    ("1616681109.0", MOMENT),
    ("1,616,681,109", MOMENT),
    ("1.616.681.109", MOMENT),
    ("1\xa0616\xa0681\xa0109", MOMENT),
    ("1616681109.000000001", MOMENT + 1),
    ("1616681109,25", MOMENT + 250_000_000),
    ("1.616681109e+09", MOMENT),
    ("1616681109123", MOMENT + 123_000_000),
    ("1616681109123456", MOMENT + 123_456_000),
    ("1616681109123456789", MOMENT + 123_456_789),
    ("20210325", DAY),
    ("202103251405", MINUTE),
    ("20210325140509", MOMENT),
    ("44280.75", utc(2021, 3, 25, 18)),  # 44,197 is 1 January 2021.
    ("7", 7 * 10**9),
  ],
)
def test_numbers(tmp_path, value, expected):
  assert times(tmp_path, value) == [expected]


def test_one_late_date_settles_the_whole_column(tmp_path):
  early = ["01/02/2021"] * 3000
  assert set(times(tmp_path, *early, "25/03/2021")) == {utc(2021, 2, 1), DAY}
  assert set(times(tmp_path, *early, "3/25/21")) == {utc(2021, 1, 2), DAY}


def test_a_date_that_reads_alike_both_ways_is_no_question(tmp_path):
  assert times(tmp_path, "02/02/2021") == [utc(2021, 2, 2)]


@pytest.mark.parametrize(
  ("value", "time_format", "expected"),
  [
    ("01/02/03", "day_first", utc(2003, 2, 1)),
    ("01/02/03", "month_first", utc(2003, 1, 2)),
    ("01/02/03", "year_first", utc(2001, 2, 3)),
    ("01/02/2003 04h05", "%d/%m/%Y %Hh%M", utc(2003, 2, 1, 4, 5)),
    ("2003-02-01 04 +0100", "%Y-%m-%d %H %z", utc(2003, 2, 1, 3)),
    ("01022003", "%d%m%Y", utc(2003, 2, 1)),
    ("1500", "ms", 1_500_000_000),
    ("44280", "s", 44280 * 10**9),
  ],
)
def test_time_format_settles_it(tmp_path, value, time_format, expected):
  assert times(tmp_path, value, time_format=time_format) == [expected]


@pytest.mark.parametrize(
  ("values", "message"),
  [
    (["01/02/2021", "03/04/2021"], "day_first or --time_format=month_first"),
    (["25/03/21"], "day_first or --time_format=year_first"),
    (["25/03/2021", "26/03/2021", "03/27/2021"], "line 4.*'03/27/2021'"),
    (["1616681109", "1616681109000"], "mix units"),
    (["1616681109", "1616681110", "soon"], "line 4.*'soon'"),
    (["1.61668E+09"], "line 2"),
    (["2021-03-25", ""], "line 3, has no time"),
    (["2021-02-30"], "line 2"),
    (["2021-03-25 25:00"], "line 2"),
    (["2021-03-25 14:05 PM"], "line 2"),
    (["2021-03-25 14:05:09 EST"], "line 2"),
    (["9999-12-31"], "line 2"),
    (["25032021", "1042021"], "dates or seconds"),
    (["infinity"], "line 2"),
    (["14:05:09"], "line 2"),
  ],
)
def test_refusals(tmp_path, values, message):
  with pytest.raises(UserError, match=message):
    times(tmp_path, *values)


@pytest.mark.parametrize("time_format", ["fortnights", "%Q", "%d/%m/%Y"])
def test_a_format_that_does_not_fit_is_refused(tmp_path, time_format):
  with pytest.raises(UserError, match="--time_format"):
    times(tmp_path, "01/02/03", time_format=time_format)


def test_a_date_and_a_clock_column_are_joined(tmp_path):
  log = "user,item,Date,Time\nu,i,25.03.2021,14:05\n"
  store = read(tmp_path, log)
  assert store.times.tolist() == [MINUTE]
  assert store.columns["time"] == "Date+Time"
  assert read(tmp_path, log, time_column="Date+Time").times[0] == MINUTE
  assert read(tmp_path, log, time_column="date").times[0] == DAY


def test_the_machines_time_zone_changes_nothing(tmp_path):
  path = write(tmp_path / "log.csv", "u,i,2021-03-25 14:05:09\n")
  where = "time = TIMESTAMPTZ '2021-03-25 14:05:09+00'"
  script = (
    "from tests.data.logs import load;"
    f"print(load({str(path)!r}, where={where!r}).times[0])"
  )
  printed = subprocess.check_output(
    [sys.executable, "-c", script],
    env=os.environ
    | {"TZ": "Asia/Tokyo", "PYTHONPATH": os.pathsep.join(sys.path)},
  )
  assert int(printed) == MOMENT
