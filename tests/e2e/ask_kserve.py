"""Uses KServe's package, which cannot share a process with Triton's gRPC client, and prints JSON.

With no argument, it prints the fields of a ServingRuntime's parts. With a server's URL, it prints
what NMS keeps of three boxes, sent as JSON and then as binary data.
"""

import asyncio
import json
import sys

import kserve
import numpy as np

ARRAYS = {
    "boxes": np.float32([[[0, 0, 9, 9], [0, 0, 9, 8], [20, 20, 30, 30]]]),
    "scores": np.float32([[0.5, 0.9, 0.1]]),
}


def fields():
    parts = ("ServingRuntime", "ServingRuntimeSpec", "SupportedModelFormat")
    return {part: [*getattr(kserve, f"V1alpha1{part}").attribute_map.values()] for part in parts}


async def kept(url, binary):
    inputs = []
    for name, array in ARRAYS.items():
        inputs.append(kserve.InferInput(name, list(array.shape), "FP32"))
        inputs[-1].set_data_from_numpy(array, binary_data=binary)
    parameters = {"iou_threshold": 0.5, "binary_data_output": binary}
    rest = kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v2"))
    assert await rest.is_server_live(url)
    assert await rest.is_server_ready(url)
    assert await rest.is_model_ready(url, "nms")
    answer = await rest.infer(url, kserve.InferRequest("nms", inputs, parameters=parameters), "nms")
    await rest.close()
    return answer.get_output_by_name("indices").as_numpy().tolist()


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps([asyncio.run(kept(sys.argv[1], binary)) for binary in (False, True)]))
    else:
        print(json.dumps(fields()))
