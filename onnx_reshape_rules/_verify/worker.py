"""Runs one model in a process of its own: onnxruntime aborts on some empty inputs, as for LSTM.

Run as a script, so that it imports onnxruntime alone. It reads a pickled (model, data folder,
whether to reload for each run) and then feeds, and answers each with (outputs, error).
"""

import os
import pickle
import signal
import sys
from typing import Any

import onnxruntime


def _session(model: bytes, folder: str) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.add_session_config_entry("session.disable_prepacking", "1")  # it changes the rounding
    # Spinning threads would slow the other model's process.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if folder:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, folder)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides, and then ends this process
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # onnxruntime prints to standard output too
    model, folder, reloads = pickle.load(sys.stdin.buffer)
    session, feed = None, None
    while True:
        answer: tuple[Any, str | None]
        try:
            if session is None or reloads:
                session = _session(model, folder)
            answer = None if feed is None else session.run(None, feed), None
        except Exception as error:  # onnxruntime's errors share no narrower base
            answer = None, str(error)
        pickle.dump(answer, answers)
        answers.flush()
        feed = pickle.load(sys.stdin.buffer)


if __name__ == "__main__":
    _serve()
