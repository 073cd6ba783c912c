"""Under default settings, no interface gives a label to a frame with no picture in it."""

import csv
import io
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_task import bars, train, write_folders

import convlet as cl
from convlet.analysis.appearance import may_be_blank, measure
from convlet.cli import main
from convlet.trust import Trust

PART = bars(1, seed=4)[0]
HISS = np.random.default_rng(0).integers(0, 6, PART.shape, np.uint8)
BLANKS = np.concatenate([0 * PART, HISS, HISS + 16, HISS + 250])  # a sensor's noise, at any level
FRAMES = np.concatenate([PART, PART // 2, BLANKS])


@pytest.fixture(scope="module")
def net():
    return train(bars(60, classes=("good", "defect")), max_epochs=5)


def test_classify_gives_them_no_class_and_names_them(net):
    with pytest.warns(UserWarning, match=r"4 blank .*: image 2, image 3, image 4, image 5\."):
        assert net.classify(FRAMES).tolist()[2:] == [""] * 4
    for frame in [*BLANKS, *BLANKS / np.float32(255)]:
        with pytest.warns(UserWarning, match="blank"):
            assert net.classify(frame).tolist() == [""]
    assert net.classify(PART[0]).tolist() == ["good"] and len(net.classify(FRAMES[:2])) == 2


def test_results_and_the_command_give_them_a_row_with_no_label(net, tmp_path, capsys):
    rows = net.results(FRAMES)
    assert (
        [row.label is None for row in rows] == [row.confidence is None for row in rows] == [0, 0, 1, 1, 1, 1]
    )
    assert [row.reason for row in rows[2:4]] == ["It is blank.", "It is nearly blank."]
    net.save(model := tmp_path / "net.safetensors")
    main(["classify", str(model), str(write_folders(tmp_path, FRAMES, ["frames"] * 6)), "--csv"])
    printed = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert [(row["label"], row["status"]) for row in printed] == [(it.label or "", it.status) for it in rows]


@pytest.mark.parametrize(("classes", "none"), [(["a", "b"], ""), ([0, 1], -1), ([-1, 1], -2)])
def test_onnx_gives_them_a_label_that_is_no_class(net, classes, none, tmp_path):
    net = cl.Network(replace(net.model, classes=np.array(classes)))
    net.export_onnx(tmp_path / "net.onnx")
    (labels,) = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(["label"], {"images": FRAMES})
    assert labels.tolist() == [*net.classify(FRAMES[:2]).tolist(), *[none] * 4]
    with pytest.warns(UserWarning, match="blank"):
        assert net.classify(FRAMES).tolist() == labels.tolist()


def test_they_keep_a_label_where_blanks_are_or_may_be_a_class(net):
    images, labels = bars(90)
    images[labels == "c"] = 0
    assert train((images, labels), max_epochs=5).classify(0 * PART).tolist() == ["c"]
    assert len(cl.Network(replace(net.model, trust=Trust())).classify(BLANKS)) == 4


@given(st.integers(0, 2**32), st.integers(1, 4), st.integers(0, 200), st.integers(1, 50))
def test_the_rough_test_misses_no_blank(seed, channels, level, spread):
    image = np.random.default_rng(seed).integers(level, level + spread, (5, 7, channels), np.uint8)
    brightness, contrast, _ = measure(image[None])[0].tolist()
    assert may_be_blank(image, channels, [brightness + 1e-6, -np.inf])
    assert may_be_blank(image, channels, [-np.inf, contrast])
