import sys
import tempfile

from contenders import timer
from contenders.with_pytorch import write_onnx


def prediction(work, mode, threads):
    sys.modules["openvino_telemetry"] = None  # or importing OpenVINO would report its use
    import openvino

    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
    }
    with tempfile.TemporaryDirectory() as folder:
        images = write_onnx(work, f"{folder}/network.onnx")
        request = (
            openvino.Core().compile_model(f"{folder}/network.onnx", "CPU", settings).create_infer_request()
        )
    return timer(lambda: request.infer([images], share_inputs=True))
