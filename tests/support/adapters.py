"""LoRA adapters: seeded ones that peft itself saves, and stubs for the replay engine."""

import json


def write_adapter(base, folder, seed, *, std=0.05, dtype=None, safe_serialization=True, **config):
    """`base` is a model's folder, or a model, which is left as it was."""
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    if not isinstance(base, torch.nn.Module):
        base = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    model = get_peft_model(base, LoraConfig(**{"target_modules": "all-linear"} | config))
    generator = torch.Generator().manual_seed(seed)
    for name, weight in model.named_parameters():
        if "lora_" in name:
            weight.data = (std * torch.randn(weight.shape, generator=generator)).to(dtype)
    model.save_pretrained(folder, safe_serialization=safe_serialization)
    model.unload()
    return folder


def stub_adapter(folder, weights=b"weights", **config):
    """All that the replay engine reads: a config, and some bytes to digest."""
    folder.mkdir(parents=True, exist_ok=True)
    config = {"peft_type": "LORA", "r": 8, "lora_alpha": 16} | config
    (folder / "adapter_config.json").write_text(json.dumps(config))
    (folder / "adapter_model.safetensors").write_bytes(weights)
    return folder


def lora_flags(adapters):
    return [f"--lora={name}={folder}" for name, folder in adapters.items()]
