"""PyTorch's model of the same architecture in float16, compiled by inductor and replayed as a CUDA graph.

It has random weights of its own, so it shows what the card can do, and its outputs are not compared.
"""

from typing import Any

from benchmarks.peers.runner import Runner, Task

_TIMM_NAMES = {
    "resnet50": "resnet50",
    "mobilenet_v2": "mobilenetv2_100",
    "efficientnet_b0": "efficientnet_b0",
    "convnext_tiny": "convnext_tiny",
    "xception": "legacy_xception",
    "inception_v3": "inception_v3",
    "densenet121": "densenet121",
    "efficientnet_v2_b0": "tf_efficientnetv2_b0",
    "mobilenet_v3_large": "mobilenetv3_large_100",
}
MODELS = (*_TIMM_NAMES, "bert_base", "gpt2", "vit_base", "whisper_tiny", "lstm", "gru")
_WARM_UP_CALLS = 3


def _model(name: str) -> Any:
    import torch

    if name in _TIMM_NAMES:
        import timm

        return timm.create_model(_TIMM_NAMES[name]).to(memory_format=torch.channels_last)
    if name in ("lstm", "gru"):
        return getattr(torch.nn, name.upper())(80, 256, num_layers=2, batch_first=True)
    import transformers
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    return {
        "bert_base": lambda: transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False),
        "gpt2": lambda: transformers.GPT2Model(transformers.GPT2Config(use_cache=False)),
        "vit_base": lambda: transformers.ViTModel(transformers.ViTConfig(), add_pooling_layer=False),
        "whisper_tiny": lambda: WhisperEncoder(transformers.WhisperConfig(attn_implementation="sdpa")),
    }[name]()


def inductor(task: Task) -> Runner:
    import torch

    torch.set_grad_enabled(False)
    name, on_host = task.model.name, torch.from_numpy(task.inputs)
    model, on_device = _model(name).eval().half().cuda(), on_host.cuda()

    def forward(x: Any) -> Any:
        if name in _TIMM_NAMES:
            return model(x.permute(0, 3, 1, 2).half()).float()
        if x.is_floating_point():
            return model(x.half())[0].float()
        return model(x, attention_mask=(x != 0).int())[0].float()

    compiled, graph = torch.compile(forward), torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(_WARM_UP_CALLS):
            compiled(on_device)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        output = compiled(on_device)

    def from_device() -> None:
        graph.replay()
        torch.cuda.synchronize()

    def from_host() -> Any:
        on_device.copy_(on_host)
        graph.replay()
        return output.cpu().numpy()

    return Runner({"device": from_device, "host": from_host}, has_own_weights=True)
