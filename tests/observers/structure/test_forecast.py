from knockon.observers.projections.debt import forecast, project
from knockon.schemas.observations import Point

DAY_S = 24 * 3600


def points(values, apart_s):
    return [Point(snapshot=n, time=n * apart_s, value=value) for n, value in enumerate(values)]


def test_a_steady_rise_is_carried_on_inside_an_interval():
    found = forecast([10, 12, 15, 16, 18, 20], ahead=5)

    assert found.low < 28 < found.value < 30 < found.high


def test_one_large_step_widens_the_interval_but_is_no_trend():
    found = forecast([10, 10, 10, 60, 60, 60], ahead=5)

    assert round(found.value) == 60
    assert found.high > 100


def test_debt_is_never_projected_below_nothing():
    found = forecast([50, 40, 30, 20, 10, 1], ahead=5)

    assert (found.low, found.value, found.high) == (0, 0, 0)


def test_the_horizon_is_in_weeks_only_as_far_as_the_history_reaches_back():
    daily = points(range(15), DAY_S)

    weeks = project(15, 15 * DAY_S, [], daily)
    changes = project(15, 15 * 60, points(range(15), 60), daily[:1])

    assert (weeks.horizon, weeks.value) == ("the next 2 weeks", 29)
    assert (changes.horizon, changes.value) == ("the next 5 changes", 20)


def test_a_short_history_is_not_enough_data():
    projection = project(7, 120, points([1, 4], 60), [])

    assert projection.value is None
    assert projection.text == (
        "There is not enough data: the debt is 7 points after 2 changes, and a trend takes 5."
    )
