import random

from knockon.observers.commands.benchmarks import decide_slowdown

# Each run takes the next draw of a seeded noise, and the load on the machine keeps rising.
SCRIPT = """printf x >> "$RUNS"
awk -v run=$(wc -c < "$RUNS") -v work=1 '{
  noise = 1 + (run * 7919 % 101) / 100 * $3
  print $1, work * $2 * noise * (1 + run / 100), "ms"
}' costs
"""


def benchmarked(watch, tmp_path, costs):
    config = f"[observers.benchmarks]\nrun = 'sh bench.sh'\nenv.RUNS = '{tmp_path}/runs'"
    return watch({"bench.sh": SCRIPT, "costs": costs}, only=["benchmarks"], config=config)


def test_a_slowdown_is_laid_to_the_action_that_made_it_and_closes_when_mended(watch, tmp_path):
    project = benchmarked(watch, tmp_path, "sort 10 0.1\nparse 10 0.1\n")
    project.replace("costs", "parse 10", "parse 11")
    guilty = project.replace("costs", "sort 10", "sort 20")
    project.edit({"other.txt": "harmless"})

    (finding,) = project.findings()

    assert (finding["subject"], finding["verdict"]) == ("sort", "confirmed")
    assert [cause["action"] for cause in finding["causes"]] == [guilty]
    assert 1.8 < finding["score"] < 2.2
    project.replace("costs", "sort 20", "sort 10")
    assert project.findings() == []


def test_noise_drift_and_a_heavier_benchmark_are_no_slowdown(watch, tmp_path):
    project = benchmarked(watch, tmp_path, "sort 10 2\n")
    project.wait()

    project.edit({"bench.sh": SCRIPT.replace("work=1", "work=5"), "costs": "sort 10 2\nnew 9 0\n"})

    assert project.findings() == []
    assert project.wait()["benchmarks"]["status"] == "complete"


def test_benchmarks_that_fail_are_unknown(watch, tmp_path):
    project = benchmarked(watch, tmp_path, "sort 10 0\n")

    project.edit({"bench.sh": "echo Out of order; exit 3"})

    assert project.wait()["benchmarks"]["note"] == (
        "The benchmarks exited with 3. Mend them, or correct [observers.benchmarks] in "
        "knockon.toml. It begins: Out of order"
    )


def test_heavy_noise_neither_makes_up_a_slowdown_nor_hides_a_large_one():
    noise = random.Random(1)

    def verdict(ratio):
        ratios = []
        while len(ratios) < 15 and decide_slowdown(ratios, 1.2) == "unknown":
            ratios.append(ratio * noise.lognormvariate(0, 0.2))
        return decide_slowdown(ratios, 1.2)

    assert "present" not in {verdict(1) for _ in range(1000)}
    assert {verdict(2.5) for _ in range(1000)} == {"present"}
