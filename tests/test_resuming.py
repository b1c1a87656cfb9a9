"""Runs that start from other weights, are interrupted, or use several devices."""

import os
import signal
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from tests.making import COMMAND, free_port, make_panel, noise, readings, write
from traffic_tfm import InputError, StoppedError
from traffic_tfm.panel.spans import cut_spans
from traffic_tfm.training.fit import fit
from traffic_tfm.training.fitted import Lineage, starting_from
from traffic_tfm.training.options import FitOptions

RECORD_SAMPLES = """
import sys, torch
from tests.making import make_panel, noise
from traffic_tfm.panel.spans import cut_spans
from traffic_tfm.training import fit, fitted, module

seen, step = [], module.ForecastModule.training_step
module.ForecastModule.training_step = lambda self, batch: seen.append(torch.stack(batch, 1)) or step(self, batch)
panel = make_panel(noise(1200, 16), horizon=3)
result = fit.fit(panel, cut_spans(panel), fitted.FitOptions(max_steps=10, nodes=2))
torch.save((torch.stack(seen), result.weights), sys.argv[1])
"""


def test_a_run_that_crashed_resumes_from_its_last_check_to_the_same_weights(tmp_path):
    panel, options = make_panel(noise(400, 2), horizon=3), FitOptions(max_steps=20)

    def crash_half_way(done, check):
        if done > 0.5:
            raise MemoryError

    with pytest.raises(MemoryError):
        fit(panel, cut_spans(panel), options, crash_half_way, checkpoint=tmp_path / "run.ckpt")
    whole, steps = fit(panel, cut_spans(panel), options), []
    for _ in range(2):  # the second time, nothing is left to do
        resumed = fit(
            panel, cut_spans(panel), options, lambda _, check: steps.append(check), checkpoint=tmp_path / "run.ckpt"
        )
        torch.testing.assert_close(resumed.weights, whole.weights, rtol=0, atol=0)
        assert [check["step"] for check in resumed.curve] == list(range(2, 21, 2))
    assert steps.count(None) == 10


@pytest.mark.slow
def test_the_command_fails_on_sigterm_and_a_repeat_resumes_even_after_new_readings(project_of, capsys):
    rows = readings(days=30)
    project = project_of({"obs1.csv": rows[:-48]})
    project.ingest()
    with subprocess.Popen(
        [COMMAND, "train", "-p", project.folder, "--max-steps", "50"], stderr=subprocess.PIPE, text=True
    ) as process:
        next(line for line in process.stderr if "step 15" in line)
        process.terminate()
        assert "Repeat the command to resume" in process.stderr.read()
    assert process.returncode == 1
    write(project.folder, {"obs2.csv": rows[-48:]})
    project.ingest()
    [trained] = project.train(max_steps=50)
    said = capsys.readouterr().err
    assert "Resuming" in said
    assert "step 15" not in said
    client = project.workspace.tracker.client
    assert [run.info.status for run in client.search_runs([client.get_run(trained.run_id).info.experiment_id])] == [
        "FINISHED",
        "KILLED",
    ]
    assert not list(project.folder.rglob("*.ckpt"))


def test_another_projects_model_is_a_better_start_than_nothing_also_at_another_horizon(trained, project_of, city):
    rows = city.observations[city.observations["time"] > "2024-05-29"][["segment_id", "time", "speed"]]
    project = project_of(
        {"obs.csv": rows.assign(segment_id="other " + rows["segment_id"])}, step="15min", measure="speed", horizon="5h"
    )
    project.ingest()
    [fresh], [tuned] = project.train(max_steps=3), project.train(max_steps=3, init_from=trained.folder)
    assert tuned.scores.mae() < 0.97 * fresh.scores.mae()
    assert "version 1" in project.workspace.tracker.client.get_run(tuned.run_id).data.tags["init_from"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"init_from": "champion", "validation_end": "2024-05-01"}, "was trained on these segments up to"),
        ({"init_from": 1, "size": "base"}, "has the size small"),
        ({"init_from": "nowhere"}, "names no model"),
        ({"devices": 0}, "`devices` must be"),
    ],
)
def test_a_start_that_has_seen_the_future_or_does_not_fit_is_refused(copied, options, words):
    with pytest.raises(InputError, match=words):
        copied.train("speed", max_steps=1, **options)


@pytest.mark.slow
def test_two_nodes_draw_disjoint_samples_and_end_with_the_same_weights(tmp_path):
    shared = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "WORLD_SIZE": "2",
        "LOCAL_RANK": "0",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    nodes = [
        subprocess.Popen(
            [sys.executable, "-c", RECORD_SAMPLES, tmp_path / str(rank)], env=shared | {"NODE_RANK": str(rank)}
        )
        for rank in (0, 1)
    ]
    assert [node.wait(120) for node in nodes] == [0, 0]
    (one, weights), (other, same) = (torch.load(tmp_path / str(rank)) for rank in (0, 1))
    assert [len(step.unique(dim=0)) for step in torch.cat([one, other], 1)] == [2 * 64] * 10
    torch.testing.assert_close(weights, same, rtol=0, atol=0)


@pytest.mark.slow
def test_two_devices_make_one_run_and_one_version(project_of):
    project = project_of({"obs.csv": readings(days=30)})
    project.ingest()
    [trained] = project.train(max_time="1s", devices=2)
    client = project.workspace.tracker.client
    [run] = client.search_runs([client.get_run(trained.run_id).info.experiment_id])
    assert (run.data.params["devices"], trained.version) == ("2", "1")
    assert load_file(next(project.folder.glob("models/task/1-*/weights.safetensors")))["head.mix.weight"].any()


def test_weights_that_saw_the_future_of_a_few_of_many_roads_are_refused():
    many = make_panel(noise(400, 300), horizon=3)
    earlier = Lineage.of(many, cut_spans(many), 0)
    new = replace(earlier, segments=["s0123", "other"], train_end="2024-01-02T00:00:00+00:00")
    with pytest.raises(InputError, match="was trained on these segments"):
        starting_from(earlier, new, FitOptions())
    lineage, _ = starting_from(replace(earlier, seen=earlier.seen | {"rain": 3}), earlier, FitOptions())
    assert lineage.seen["rain"] == 3


def test_a_run_that_is_interrupted_between_checks_skips_no_step(tmp_path):
    panel, options, steps = make_panel(noise(400, 2), horizon=3), FitOptions(max_steps=50), []

    def count(_, check):
        steps.extend([] if check else [1])

    def interrupt(done, check):
        count(done, check)
        if len(steps) == 7:
            os.kill(os.getpid(), signal.SIGTERM)

    with pytest.raises(StoppedError):
        fit(panel, cut_spans(panel), options, interrupt, checkpoint=tmp_path / "run.ckpt")
    resumed = fit(panel, cut_spans(panel), options, count, checkpoint=tmp_path / "run.ckpt")
    assert len(steps) == resumed.curve[-1]["step"] > 7


@pytest.mark.slow
def test_two_devices_stop_on_sigterm_and_resume(project_of):
    project = project_of({"obs.csv": readings(days=30)})
    project.ingest()
    command = [COMMAND, "train", "-p", project.folder, "--max-steps", "60", "--devices", "2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "step 6," in line)
        process.terminate()
        assert "Repeat the command to resume" in process.stderr.read()
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "step 6," not in said
    assert "step 24," in said  # the fourth check, which early stopping cannot precede
