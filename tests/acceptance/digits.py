"""Trains a LeNet on 4,000 MNIST digits with `pdc train`, and checks it on 1,000 others.

Then it trains again, killing and resuming the run at random moments, and expects the same bits.
"""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

RECIPE = "--label label --loss cross-entropy --optimizer adam --lr 0.001 --batch 64 --epochs 3"
LEAST_ACCURACY = 0.92
KILLS = 10

Command = list[str | Path]


def accuracy(pdc: Path, model: Path, test_set: Path) -> float:
    """Counts the trained model's right answers here, and relies on no figure of the trainer's."""
    images, logits = model.with_name("images.npy"), model.with_name("logits.npy")
    test = np.load(test_set)
    np.save(images, test["image"])
    run: Command = [pdc, "run", model, "--input", f"image={images}", "--output", logits]
    subprocess.run(run, check=True, stdout=subprocess.DEVNULL)
    return float(np.mean(np.load(logits).argmax(axis=1) == test["label"]))


def writing_to(folder: Path) -> Command:
    folder.mkdir()
    return ["-o", folder / "lenet.pdc", "--curve", folder / "loss.svg", "--checkpoints", folder]


def steps_saved(folder: Path) -> int:
    numbers = (path.stem.removeprefix("step-") for path in folder.glob("step-*.safetensors"))
    return max(map(int, numbers), default=0)


def train_with_kills(train: Command, folder: Path, steps: int, chance: random.Random) -> int:
    """Returns how many kills came in time. Each step is saved, so that some come during a save."""
    resume = [*train, *writing_to(folder), "--checkpoint-every", "1", "--resume"]
    kills = 0
    for goal in sorted(chance.sample(range(steps), KILLS)):
        threads = ["--threads", str(chance.randint(1, 3))]
        with subprocess.Popen([*resume, *threads], stdout=subprocess.DEVNULL) as run:
            while run.poll() is None and steps_saved(folder) < goal:
                time.sleep(0.002)
            time.sleep(chance.uniform(0, 0.02))
            run.kill()
        if run.returncode == -signal.SIGKILL:
            kills += 1
            during = ", during a save" if any(folder.glob(".*.draft")) else ""
            print(f"killed after step {steps_saved(folder)}{during}", flush=True)
        elif run.returncode != 0:
            raise subprocess.CalledProcessError(run.returncode, resume)
    subprocess.run(resume, check=True, stdout=subprocess.DEVNULL)
    return kills


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="the folder that holds digits/")
    default_pdc = Path(__file__).resolve().parents[2] / "target/release/pdc"
    parser.add_argument("--pdc", type=Path, default=default_pdc, help="the binary to check")
    parser.add_argument("--seed", type=int, default=0, help="of the shuffle and of the kills")
    arguments = parser.parse_args()

    digits = arguments.cases / "digits"
    train: Command = [arguments.pdc, "train", digits / "lenet.onnx", *RECIPE.split()]
    train += ["--data", digits / "train.npz", "--seed", str(arguments.seed)]
    with tempfile.TemporaryDirectory() as scratch:
        whole, broken = Path(scratch, "whole"), Path(scratch, "broken")
        subprocess.run([*train, *writing_to(whole)], check=True)
        found = accuracy(arguments.pdc, whole / "lenet.pdc", digits / "test.npz")
        print(f"test accuracy {found:.1%}, of at least {LEAST_ACCURACY:.0%}", flush=True)

        kills = train_with_kills(train, broken, steps_saved(whole), random.Random(arguments.seed))
        results = ["lenet.pdc", "loss.svg", max(whole.glob("step-*")).name]
        changed = [it for it in results if (whole / it).read_bytes() != (broken / it).read_bytes()]
        print(f"after {kills} kills:", f"{changed} differ" if changed else "the same bits")
    return 0 if found >= LEAST_ACCURACY and kills >= KILLS // 2 and not changed else 1


if __name__ == "__main__":
    sys.exit(main())
