"""A schedule's instants. In 2026, Berlin skips 02:00 to 03:00 on 29 March, and repeats it on 25 October."""

from datetime import datetime

import pytest

from memfence_redis._runs.timing import Cron, Every


def ms(text):
    return int(datetime.fromisoformat(f"2026-{text}").timestamp() * 1000)


SPRING, AUTUMN = "03-29T00:00+01:00", "10-25T00:00+02:00"


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("30 2 * * *", SPRING, ["03-29T03:00+02:00", "03-30T02:30+02:00"]),
        ("15,45 2 * * *", SPRING, ["03-29T03:00+02:00", "03-30T02:15+02:00"]),
        ("0 2,3 * * *", SPRING, ["03-29T03:00+02:00", "03-30T02:00+02:00"]),
        ("30 * * * *", SPRING, ["03-29T00:30+01:00", "03-29T01:30+01:00", "03-29T03:30+02:00"]),
        ("30 2 * * *", AUTUMN, ["10-25T02:30+02:00", "10-26T02:30+01:00"]),
        ("0 2,3 * * *", AUTUMN, ["10-25T02:00+02:00", "10-25T03:00+01:00", "10-26T02:00+01:00"]),
        ("30 * * * *", AUTUMN, ["10-25T00:30+02:00", "10-25T01:30+02:00", "10-25T02:30+02:00", "10-25T02:30+01:00"]),
    ],
)
def test_daylight_saving(cron, start, expected):
    """From whichever moment a worker looks, forwards or back, it finds the same instants."""
    timing, instants = Cron(cron, "Europe/Berlin"), list(map(ms, expected))
    moments = [*range(ms(start), ms(start) + 5 * 3600_000, 300_000), *instants, *(each - 1 for each in instants)]
    for now in [moment for moment in moments if moment < instants[-1]]:
        assert timing.after(now) == min(each for each in instants if each > now)
        if now >= instants[0]:
            assert timing.latest(instants[0], now) == max(each for each in instants if each <= now)


def test_cron_is_in_utc_unless_told_otherwise():
    assert Cron("0 3 * * mon", None).after(ms("01-01T00:00Z")) == ms("01-05T03:00Z")
    assert Cron(" 0  3 * * mon", None).text == Cron("0 3 * * MON", "UTC").text == "0 3 * * MON in UTC"


def test_every_counts_from_the_epoch():
    assert [Every(1.1).after(moment) for moment in (0, 1099, 1100)] == [1100, 1100, 2200]
    assert Every(60).text == Every(60.0).text


@pytest.mark.parametrize("timing", [Every(60), Cron("* * * * *", "Asia/Kolkata")])
def test_the_latest_instant_of_a_long_downtime_is_found_without_visiting_the_others(timing, monkeypatch):
    asked, after = [], timing.after
    monkeypatch.setattr(timing, "after", lambda moment: asked.append(moment) or after(moment))
    assert timing.latest(0, ms("06-01T12:34:56Z")) == ms("06-01T12:34Z") and len(asked) < 100
