"""LoRA on a Hugging Face language model, at two sites on this machine: python experiment.py MODEL TEXT [ROUNDS]

MODEL is a folder that `save_pretrained` wrote, with its tokenizer. It goes to each site once, through `files=`, and
only the adapter travels in each round. TEXT is a file with one sample on each line.
Needs: pip install torch transformers peft
"""

import sys
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from transformers import AutoModelForCausalLM, AutoTokenizer

import legation


def load(folder, adapter=None):
    base = AutoModelForCausalLM.from_pretrained(folder, local_files_only=True)
    model = get_peft_model(base, LoraConfig(r=4, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM"))
    if adapter:
        set_peft_model_state_dict(model, adapter)
    return model


def losses(site, model, shuffle):
    """For each batch: the mean loss, and the number of tokens that it is the mean over."""
    tokenizer = AutoTokenizer.from_pretrained(site.path("base"), local_files_only=True, padding_side="right")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    for lines in site.data.batches(8, shuffle=shuffle):
        batch = tokenizer(list(map(str, lines)), padding=True, truncation=True, max_length=128, return_tensors="pt")
        tokens, mask = batch["input_ids"].to(site.device), batch["attention_mask"].to(site.device)
        if count := int(mask[:, 1:].sum()):
            yield model(input_ids=tokens, attention_mask=mask, labels=tokens.masked_fill(mask == 0, -100)).loss, count


def train(site, adapter, lr=0.003):
    model = load(site.path("base"), adapter).to(site.device).train()
    optimiser = torch.optim.AdamW([parameter for parameter in model.parameters() if parameter.requires_grad], lr)
    for loss, _ in losses(site, model, shuffle=True):
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return get_peft_model_state_dict(model)


@torch.no_grad()
def validate(site, adapter):
    model = load(site.path("base"), adapter).to(site.device).eval()
    batches = list(losses(site, model, shuffle=False))
    tokens = sum(count for _, count in batches)
    return {"loss": sum(loss * count for loss, count in batches) / tokens, "num_examples": tokens}


if __name__ == "__main__":
    folder, text, *rest = sys.argv[1:]
    lines = [line for line in Path(text).read_text().splitlines() if line.strip()]
    split = len(lines) * 4 // 5
    torch.manual_seed(0)
    initial = get_peft_model_state_dict(load(folder))
    with legation.simulate({"train": lines[:split], "val": lines[split:]}, sites=2) as fed:
        rounds = int(rest[0]) if rest else 5
        exp = fed.submit(train, initial, rounds, validate=validate, files={"base": folder}, seed=0).wait()
        scores = [row["loss"] for row in exp.metrics if row["phase"] == "validate" and row["site"] is None]
        load(folder, exp.weights()).save_pretrained("adapter")
        print(f"first {scores[0]:.3f} last {scores[-1]:.3f}")
