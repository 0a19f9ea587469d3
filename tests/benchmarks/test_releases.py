from benchmarks.releases import forecast_errors


def test_a_projection_is_scored_against_what_came_at_its_horizon():
    def projection(value, current):
        inputs = [["current", current], ["steps_ahead", 2]]
        return {"value": value, "low": 12, "high": 15, "inputs": inputs}

    projections = [projection(None, 8), projection(13, 10), projection(20, 11), projection(9, 14)]

    assert forecast_errors([8, 10, 11, 14], projections) == [(1, 4, True)]
