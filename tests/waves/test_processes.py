"""The small preset in real processes: under torchrun, and killed."""

import json
import subprocess
import sys

import torch
from safetensors.torch import load_file

from undula.cli import main

UNDULA = [sys.executable, "-m", "undula"]


def command(data, folder, *flags):
    common = ["--batch-size=4", "--crop=2", "--precision=float32", "--device=cpu", "--json"]
    return ["waves", "train", str(data), "-o", str(folder), *common, *flags]


def test_two_processes_make_the_update_of_one_with_the_joint_batch(photo_folder, tmp_path):
    flags = "--steps=3", "--validations=1"
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    launch = [*torchrun, "--local-addr=127.0.0.1", "-m", "undula"]
    two = subprocess.run(
        [*launch, *command(photo_folder, tmp_path / "two", *flags)], capture_output=True, text=True
    )
    assert two.returncode == 0, two.stderr
    assert json.loads(two.stdout)["steps"] == 3
    assert main(command(photo_folder, tmp_path / "one", *flags)) == 0

    shared, alone = (load_file(tmp_path / run / "model.safetensors") for run in ("two", "one"))
    difference = torch.cat([(shared[name] - alone[name]).flatten() for name in alone]).abs()
    # A step moves a weight by about 1e-3. Where a gradient is nearly zero, Adam's normalisation
    # magnifies the rounding of a sum taken in another order.
    assert difference.mean() < 1e-7
    assert difference.quantile(0.999) < 1e-5


def test_a_killed_run_resumes_to_the_same_weights(photo_folder, tmp_path, capsys):
    flags = "--steps=8", "--validations=2", "--checkpoint-every=3"
    flags += (f"--threads={torch.get_num_threads()}",)
    killed = command(photo_folder, tmp_path / "killed", *flags)
    with subprocess.Popen([*UNDULA, *killed], stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("Step 4 of 8") for line in process.stderr)
        process.kill()

    assert main(killed) == 0
    assert "Resuming at step" in capsys.readouterr().err
    assert main(command(photo_folder, tmp_path / "whole", *flags)) == 0

    resumed, whole = (
        load_file(tmp_path / run / "checkpoint.safetensors") for run in ("killed", "whole")
    )
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
