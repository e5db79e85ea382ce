"""Linear probes: does a language model know how many brackets are open, and how far along the line it is?

It streams distilgpt2's activations on the standard library's source into an Accumulator, so they are never
all in memory. Each target gets the penalty that suits it best on one more module, and is scored on others.
Needs `transformers`; the model is a 350 MB download.
"""

import inspect
from importlib import import_module
from itertools import accumulate

import torch
from tqdm import tqdm
from transformers import AutoModel, AutoTokenizer

import anyols
import anyols.torch

MODEL, LAYERS, BATCH = "distilbert/distilgpt2", 4, 32
TRAINING = ["argparse", "calendar", "difflib", "ftplib", "pprint", "shutil", "statistics", "tarfile"]
TUNING, HELD_OUT = ["mailbox"], ["fractions", "pdb", "smtplib"]
TARGETS = ["Open brackets", "Position in the line", "Length of the token"]
RIDGES = torch.logspace(1, 6, 6)

tokenizer = AutoTokenizer.from_pretrained(MODEL)
tokenizer.pad_token = tokenizer.eos_token
model = AutoModel.from_pretrained(MODEL).eval().requires_grad_(False)
model.h = model.h[:LAYERS]  # later layers cannot change what the probe reads

seen = {}
model.h[-1].register_forward_hook(
    lambda module, inputs, output: seen.update(hidden=output[0] if isinstance(output, tuple) else output)
)


def depth_change(text):
    return sum(map(text.count, "([{")) - sum(map(text.count, ")]}"))


def lines_of(modules, each):
    """Some lines of each module that open brackets and close them again."""
    lines = []
    for name in modules:
        source = dict.fromkeys(map(str.strip, inspect.getsource(import_module(name)).splitlines()))
        lines += [line for line in source if "(" in line and depth_change(line) == 0][:each]
    return sorted(lines, key=len)  # similar lengths need little padding


def batches(lines, label):
    """Activations, the targets and a mask, with a row for each token."""
    for start in tqdm(range(0, len(lines), BATCH), desc=label, unit="batch"):
        tokens = tokenizer(lines[start : start + BATCH], padding=True, return_tensors="pt")
        model(**tokens, use_cache=False)
        pieces = list(map(tokenizer.convert_ids_to_tokens, tokens.input_ids.tolist()))
        depth = torch.tensor([list(accumulate(map(depth_change, line))) for line in pieces])
        length = torch.tensor([list(map(len, line)) for line in pieces])
        targets = torch.stack([depth, tokens.attention_mask.cumsum(1), length], dim=-1).float()
        mask = tokens.attention_mask.bool()
        mask[:, 0] = False  # GPT-2's first position has huge activations, whatever the text
        yield seen["hidden"].flatten(0, 1), targets.flatten(0, 1), mask.flatten()


def whole(lines, label):
    """The activations and targets of all the tokens that count."""
    pairs = [(hidden[mask], targets[mask]) for hidden, targets, mask in batches(lines, label)]
    return [torch.cat(parts) for parts in zip(*pairs, strict=True)]


accumulator = anyols.Accumulator()
for hidden, targets, mask in batches(lines_of(TRAINING, 70), "Fitting"):
    accumulator.update(hidden, targets, weights=mask)

tuning = whole(lines_of(TUNING, 60), "Tuning")
errors = torch.stack([accumulator.fit(ridge).evaluate(*tuning).mse for ridge in RIDGES])
ridges = RIDGES[errors.argmin(dim=0)]
fit = accumulator.fit(ridges)  # one penalty for each target

hidden, targets = whole(lines_of(HELD_OUT, 50), "Scoring")
print(f"{anyols.torch.to_linear(fit)} on layer {LAYERS}, fitted on {int(fit.nobs[0]):,} tokens")
for name, ridge, fitted, scored in zip(
    TARGETS, ridges, fit.r2, fit.evaluate(hidden, targets).r2, strict=True
):
    print(f"{name:22} ridge {ridge:>9,.0f}   R² {fitted:.2f}, and {scored:.2f} on other modules")
