"""Runs an ONNX file on OpenVINO's CPU device, with its fusions on. It needs nothing of graphlab."""

import pickle
import sys
from pathlib import Path
from typing import Any


def compiled(path: str) -> Any:
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]  # Its converter sends telemetry.
    import openvino

    # Left to itself, it computes float32 in bfloat16 or int8 where the processor is quicker at those.
    return openvino.Core().compile_model(path, "CPU", {"EXECUTION_MODE_HINT": "ACCURACY"})


def outputs_of(model: Any, inputs: dict[str, Any]) -> list[Any]:
    fed = {port: inputs[name] for port in model.inputs for name in port.names if name in inputs}
    return list(model(fed).to_tuple())


if __name__ == "__main__":
    path, exchange = sys.argv[1], Path(sys.argv[2])
    model = compiled(path)
    outputs = outputs_of(model, pickle.loads(exchange.read_bytes()))
    steps = [step.get_rt_info()["originalLayersNames"].astype(str) for step in model.get_runtime_model().get_ops()]
    exchange.write_bytes(pickle.dumps((outputs, steps)))
