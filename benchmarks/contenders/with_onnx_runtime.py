import tempfile

import onnxruntime

from contenders import timer
from contenders.with_pytorch import write_onnx


def prediction(work, mode, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1 if mode == "alone" else threads  # tiny networks do better alone
    with tempfile.TemporaryDirectory() as folder:
        images = write_onnx(work, f"{folder}/network.onnx")
        session = onnxruntime.InferenceSession(f"{folder}/network.onnx", options, ["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: images}
    return timer(lambda: session.run(None, feed))
