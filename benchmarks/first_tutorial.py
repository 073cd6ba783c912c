"""The first tutorial as a whole process, from PNG files to accuracy, beside the same script in PyTorch.

    python benchmarks/first_tutorial.py FOLDER_OF_DIGITS

"Cold" runs start with an empty kernel cache. Python's bytecode and the files are cached in every run.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

EPOCHS, BATCH, VALIDATION_FREQUENCY = 4, 128, 30


def with_convlet(folder):
    import convlet as cl

    train, test = cl.ImageDatastore(folder).split_each_label(0.7)
    options = cl.TrainingOptions(
        "sgdm",
        max_epochs=EPOCHS,
        validation_data=test,
        validation_frequency=VALIDATION_FREQUENCY,
        verbose=False,
    )
    return cl.train_network(train, cl.architectures.digits(), options).evaluate(test).accuracy


def with_pytorch(folder):
    """With the images in memory, channels last and a fused solver: its quickest way for so short a run."""
    import numpy as np
    import torch
    from PIL import Image
    from torch import nn

    paths = sorted(Path(folder).glob("*/*.png"))
    images = torch.from_numpy(np.stack([np.asarray(Image.open(path)) for path in paths]))[:, None] / 255
    labels = torch.tensor([int(path.parent.name) for path in paths])
    train, test = torch.randperm(len(paths)).tensor_split([len(paths) * 7 // 10])
    images = (images - images[train].mean()) / images[train].std()

    def block(inputs, outputs):
        return nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)

    body = *block(1, 8), nn.MaxPool2d(2), *block(8, 16), nn.MaxPool2d(2), *block(16, 32)
    model = nn.Sequential(*body, nn.Flatten(), nn.Linear(7 * 7 * 32, 10)).to(
        memory_format=torch.channels_last
    )
    solver = torch.optim.SGD(model.parameters(), 0.01, 0.9, weight_decay=1e-4, fused=True)

    @torch.inference_mode()
    def accuracy():
        model.eval()
        right = sum((model(images[part]).argmax(1) == labels[part]).sum() for part in test.split(BATCH))
        model.train()
        return right.item() / len(test)

    epochs = (train[torch.randperm(len(train))].split(BATCH)[: len(train) // BATCH] for _ in range(EPOCHS))
    for iteration, batch in enumerate((batch for epoch in epochs for batch in epoch), 1):
        solver.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        solver.step()
        if iteration == 1 or iteration % VALIDATION_FREQUENCY == 0:
            accuracy()
    return accuracy()


def whole_process(script, folder, environment):
    """Its seconds and its peak megabytes."""
    start = time.perf_counter()
    command = [sys.executable, __file__, folder, "--only", script]
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ | environment), 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=["convlet", "pytorch"], help="just run this script, once")
    settings = parser.parse_args()
    if settings.only:
        script = with_convlet if settings.only == "convlet" else with_pytorch
        print(f"{settings.only}: {script(settings.folder):.2%}")
        return
    from speed import KEEP_MEMORY

    runs = {"PyTorch": [], "Convlet, cold": [], "Convlet, warm": []}
    for _ in range(settings.rounds):
        runs["PyTorch"].append(whole_process("pytorch", settings.folder, KEEP_MEMORY))
        with tempfile.TemporaryDirectory() as cache:
            for name in ("Convlet, cold", "Convlet, warm"):
                runs[name].append(whole_process("convlet", settings.folder, {"CONVLET_CACHE": cache}))
    peer = statistics.median(seconds for seconds, _ in runs["PyTorch"])
    for name, results in runs.items():
        seconds, megabytes = zip(*results, strict=True)
        middle, spread = statistics.median(seconds), f"{min(seconds):.2f} to {max(seconds):.2f}"
        print(f"{name:15}{middle:6.2f} s ({spread}) {max(megabytes):5.0f} MB {peer / middle:6.2f}x")


if __name__ == "__main__":
    main()
