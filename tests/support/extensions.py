"""Stand-ins for packages that are built against torch or CUDA, with their real ones' pins."""

from support.wheels import StandIn

COMPILED = "py3-none-manylinux_2_28_x86_64"


def compiled(name, version, *requires):
    return StandIn(name, version, COMPILED, requires)


def on_default_index():
    return [
        StandIn("vllm", "0.2.5", requires=("torch>=2.1.1",)),
        compiled("vllm", "0.19.1", "torch==2.10.0", "torchvision==0.25.0", "torchaudio==2.10.0"),
        compiled("vllm", "0.34.0", "torch==2.14.0", "torchvision==0.29.0", "torchaudio==2.11.0"),
        StandIn("whisperx", "3.7.2", requires=("torch>=2.7.1",)),
        StandIn("whisperx", "3.8.6", requires=("torch~=2.8.0",)),
        StandIn("faster-whisper", "1.2", requires=("ctranslate2>=4",)),
        compiled("ctranslate2", "4.9.4"),
        compiled("onnxruntime-gpu", "1.26.0"),
        compiled("onnxruntime-gpu", "1.32.0"),
        compiled("xformers", "0.0.30", "torch==2.7.0"),
        compiled("xformers", "0.0.35", "torch>=2.10"),
        StandIn("xformers", "0.0.36", requires=("torch>=2.10", "mslk")),
        StandIn("mslk", "0.0.0"),
        StandIn("flash-attn", "2.8.3", "sdist", ("torch",)),
        compiled("unlisted", "1.0", "torch==2.10.0"),
        compiled("unlisted", "2.0", "torch==2.13.0"),
    ]
