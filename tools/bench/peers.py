"""Runs a model in ONNX Runtime, OpenVINO or Paddle Inference, and prints what that cost as JSON.

Starting Python, importing the peer and reading the inputs do not count.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from measuring import milliseconds, status_bytes

Run = Callable[[dict[str, np.ndarray]], object]


def load_onnxruntime(threads: int) -> Callable[[Path], Run]:
    import onnxruntime

    def load(model: Path) -> Run:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(model, options)
        return lambda inputs: session.run(None, inputs)

    return load


def load_openvino(threads: int) -> Callable[[Path], Run]:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Sends no usage data.
    import openvino

    def load(model: Path) -> Run:
        config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
        request = openvino.Core().compile_model(model, "CPU", config).create_infer_request()
        return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True)

    return load


def load_paddle(threads: int) -> Callable[[Path], Run]:
    from paddle import inference

    def load(model: Path) -> Run:
        config = inference.Config(str(model), str(model.with_suffix(".pdiparams")))
        config.set_cpu_math_library_num_threads(threads)
        config.disable_glog_info()
        config.enable_onednn()
        predictor = inference.create_predictor(config)
        outputs = [predictor.get_output_handle(name) for name in predictor.get_output_names()]

        def run(inputs: dict[str, np.ndarray]) -> object:
            for name, array in inputs.items():
                predictor.get_input_handle(name).copy_from_cpu(array)
            predictor.run()
            return [output.copy_to_cpu() for output in outputs]

        return run

    return load


Peers = dict[str, Callable[[int], Callable[[Path], Run]]]
PEERS: Peers = {"ONNX Runtime": load_onnxruntime, "OpenVINO": load_openvino}
PADDLE_PEERS: Peers = {"Paddle with oneDNN": load_paddle}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    peers = PEERS | PADDLE_PEERS
    parser.add_argument("peer", choices=peers)
    parser.add_argument("model", type=Path)
    parser.add_argument("inputs", type=Path, nargs="+", help="one run takes each in turn")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--seconds", type=float, required=True)
    args = parser.parse_args()

    batches, load = [dict(np.load(path)) for path in args.inputs], peers[args.peer](args.threads)
    idle = status_bytes("VmRSS")
    loaded: list[Run] = []
    load_ms = milliseconds(lambda: loaded.append(load(args.model)))

    def run() -> None:
        for inputs in batches:
            loaded[0](inputs)

    first_ms, _ = (milliseconds(run) for _ in range(2))
    times: list[float] = []
    while len(times) < 3 or sum(times) < args.seconds * 1e3:
        times.append(milliseconds(run))
    costs = {"load": load_ms, "cold": load_ms + first_ms, "bytes": status_bytes("VmHWM") - idle}
    print(json.dumps({"ms": statistics.median(times)} | costs))


if __name__ == "__main__":
    main()
