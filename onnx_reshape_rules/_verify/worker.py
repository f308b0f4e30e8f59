"""Runs one model in a process of its own: onnxruntime aborts on some empty inputs, as for LSTM.

Run as a script, so that it imports onnxruntime alone. Each pickled request is a (model, data
folder) to load, None to load it again, or a feed. Each answer is (outputs, error).
"""

import os
import pickle
import queue
import signal
import sys
import threading
from typing import Any

import onnxruntime


def _session(model: bytes, folder: str) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.add_session_config_entry("session.disable_prepacking", "1")  # it changes the rounding
    # With more threads, the order of a sum or of ScatterND's writes can change from run to run.
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _listen(requests: queue.SimpleQueue[Any]) -> None:
    """Ends this process when the parent is gone, even in the middle of an endless run."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides, and then ends this process
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # onnxruntime prints to standard output too
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=[requests], daemon=True).start()
    session: Any = None
    source: Any = None
    while True:
        request, outputs, failure = requests.get(), None, None
        try:
            if isinstance(request, dict):
                outputs = session.run(None, request)
            else:
                source = request or source
                session = _session(*source)
        except Exception as error:  # onnxruntime's errors share no narrower base
            failure = str(error)
        pickle.dump((outputs, failure), answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
