"""Whole plans, damaged. Single values and typing slips are in tests/adaptation/plans/."""

import json
import tomllib

import pytest

from knockon.adaptation.plans.file.reading import decode_plan, read_plan, write_plan
from knockon.adaptation.plans.file.validation import vet
from knockon.missions.documents.research import plan_in
from tests.adaptation.plans import test_validation
from tests.support.fuzzing import as_on_windows, attempt, fuzz, is_plain, mangled, reshaped, saved

PLAN = """goal = "Rename total()"
scope = ["src/**", "tests/**"]
off_limits = ["src/gen/**"]
acceptance = ["python -m pytest -q"]
budget = { minutes = 30, actions = 200 }

[[steps]]
id = "rename"
intent = '''Rename it'''
touches = ["src/cart.py", "src/new.py"]
creates = ["src/new.py"]
symbols = ["src/cart.py::total"]
run = "sed -i 's/def total/def subtotal/' src/cart.py"
done_when = "grep -q subtotal src/cart.py"

[[steps]]
id = "callers"
intent = "Follow"
touches = ["src/s*.py"]
after = ["rename"]
"""
VALUES = tomllib.loads(PLAN)
PLANS = mangled(PLAN, json.dumps(VALUES, indent=1)) | reshaped(VALUES).map(json.dumps)
site = test_validation.site


@fuzz(200, text=PLANS)
def test_a_file_is_refused_with_its_faults_or_survives_being_written_back(text):
    decoded, refusal = attempt(lambda: decode_plan(saved(text), "plan.toml"))
    if refusal is not None:
        assert refusal.startswith("plan.toml is not ")
        return

    written, faults = read_plan(decoded)

    assert all(fault.message.isprintable() for fault in faults)
    if not faults:
        assert read_plan(write_plan(written)) == (written, [])
    if is_plain(text):
        assert read_plan(as_on_windows(text)) == (written, faults)


@fuzz(150, text=PLANS)
def test_vetting_accepts_only_what_reads_without_a_fault(site, text):
    result = vet(text, site, driver="agent")

    assert (result.written is None) == bool(result.faults)
    assert result.faults or not read_plan(text)[1]


@pytest.mark.parametrize("plan", [PLAN, json.dumps(VALUES)], ids=["toml", "json"])
@fuzz(50, prose=mangled("Here is the plan.\n\n- It has **two** steps: {a, b}.\n"))
def test_a_fenced_plan_is_found_whatever_prose_follows(plan, prose):
    found = plan_in(f"My plan:\n```\n{plan}\n```\n{prose}")

    assert read_plan(found) == read_plan(plan)
