"""Whole commands on published models at full size, beside the peers: seconds and peak memory."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common import print_header, print_row, require_installed

ON_HUGGING_FACE = {
    "all-MiniLM-L6-v2": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "The same, quantised": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "Kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
}
SMOLLM = Path(__file__).parent / "corpus_smollm" / "model.onnx"
OURS = [sys.executable, "-m", "onnx_reshape_rules"]
ONNXSCRIPT = """import sys, onnx_ir, onnxscript.optimizer
model = onnxscript.optimizer.optimize(onnx_ir.load(sys.argv[1]))
onnx_ir.save(model, sys.argv[2], external_data="out.data")"""
COMMANDS = {
    "`clean`": [*OURS, "clean", "IN", "-o", "OUT"],
    "`check`": [*OURS, "check", "IN"],
    "`clean --optimize`": [*OURS, "clean", "IN", "-o", "OUT", "--optimize"],
    "onnxscript `optimize`": [sys.executable, "-c", ONNXSCRIPT, "IN", "OUT"],
    "onnxsim": [sys.executable, "-m", "onnxsim", "IN", "OUT"],
}


def export_smollm():
    """All 30 layers, without PyTorch's own optimiser."""
    import torch
    from transformers import AutoModelForCausalLM

    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            name = "HuggingFaceTB/SmolLM2-135M-Instruct"
            self.model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

        def forward(self, input_ids, attention_mask):
            return self.model(input_ids, attention_mask, use_cache=False).logits

    example = torch.ones(2, 5, dtype=torch.long), torch.ones(2, 5, dtype=torch.long)
    dims = [{0: "batch", 1: "seq"}] * 2
    program = torch.onnx.export(Logits().eval(), example, dynamic_shapes=dims, optimize=False)
    SMOLLM.parent.mkdir(exist_ok=True)
    program.save(SMOLLM, external_data=True)


def cost(command, model):
    """Processor seconds, peak megabytes, and the nodes of the result if there is one."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "out.onnx"
        words = [{"IN": str(model), "OUT": str(out)}.get(word, word) for word in command]
        child = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        if os.waitstatus_to_exitcode(status) not in (0, 1) or ("OUT" in command) != out.exists():
            return "fails"
        text = f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss * 1024 // 10**6} MB"
        return f"{text}, {nodes(out)} nodes" if out.exists() else text


def nodes(path):
    """In a child, since a child's peak memory starts from that of this process."""
    count = """import sys, onnx
graph = onnx.load(sys.argv[1], load_external_data=False).graph
print(sum(node.op_type != "Constant" for node in graph.node))"""
    return int(subprocess.check_output([sys.executable, "-c", count, path]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--export", action="store_true", help="only export SmolLM2")
    if parser.parse_args().export:
        return export_smollm()
    require_installed("onnxsim", "huggingface_hub")
    from huggingface_hub import hf_hub_download

    if not SMOLLM.exists():
        subprocess.run([sys.executable, "-m", __spec__.name, "--export"], check=True)
    models = {name: Path(hf_hub_download(*place)) for name, place in ON_HUGGING_FACE.items()}
    print_header("Model", "Nodes", *COMMANDS)
    for name, path in {**models, "SmolLM2, 30 layers": SMOLLM}.items():
        print_row(name, nodes(path), *(cost(command, path) for command in COMMANDS.values()))


if __name__ == "__main__":
    main()
