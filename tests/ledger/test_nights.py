import time
from datetime import datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from jointflow.ledger.batches import claim_night
from jointflow.ledger.database import Ledger

CHICAGO = ZoneInfo("America/Chicago")


@pytest.fixture
def claim(home, monkeypatch):
    ledger = Ledger.open(home)

    def claim(due, late_s=1):
        monkeypatch.setattr(time, "time", lambda: due.timestamp() + late_s)
        return claim_night(
            ledger, "train-batch", due.timestamp(), due.astimezone(CHICAGO).replace(tzinfo=None).isoformat()
        )

    return claim


def test_after_an_outage_one_overdue_night_runs_and_so_does_the_next(claim):
    nights = [datetime(2027, 1, day, 22, tzinfo=CHICAGO) for day in (1, 2, 3, 4)]
    back = datetime(2027, 1, 4, 12, tzinfo=CHICAGO)
    assert [claim(night, (back - night).total_seconds()) for night in nights[:3]] == [True, False, False]
    assert claim(nights[3])


@pytest.mark.parametrize("cron", ["30 1 * * *", "30 2 * * *", "0 22 * * *"])
@pytest.mark.parametrize(
    "start", [datetime(2027, 3, 12, tzinfo=CHICAGO), datetime(2027, 11, 5, tzinfo=CHICAGO)]
)
def test_a_change_of_the_clocks_neither_doubles_nor_drops_a_night(claim, cron, start):
    from prefect.server.schemas.schedules import CronSchedule

    schedule = CronSchedule(cron=cron, timezone=CHICAGO.key)
    # Prefect's scheduler asks again and again, so it sees the change from every side.
    starts = (datetime.fromtimestamp(start.timestamp() + 1800 * step, CHICAGO) for step in range(4 * 48))
    due = sorted(
        {each.timestamp() for moment in starts for each in schedule._get_dates_generator(n=2, start=moment)}
    )
    days = [moment.date() for stamp in due if claim(moment := datetime.fromtimestamp(stamp, CHICAGO))]
    assert len(days) >= 5 and all(later - earlier == timedelta(days=1) for earlier, later in pairwise(days))
