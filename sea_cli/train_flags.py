"""The flags of both training stages. One that is not given takes the recipe's value."""

import argparse
from pathlib import Path
from typing import Any

from sea_cli.data_flags import add_data_flags

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}

# title -> {flag: (type or choices, help)}. Where TrainingArguments has the setting, it has the same name.
_Flags = dict[str, dict[str, tuple[Any, str]]]

_NEW_MODEL: _Flags = {
    "a new model (not with --model)": {
        "vision_tower": (str, "open_clip:MODEL/TAG, timm:MODEL, or a Transformers id or folder"),
        "image_size": (int, "the side of the square that the tower is fed (default: its own)"),
        "resize_mode": (("stretch", "crop"), "keep the whole picture, or its centre"),
        "grid_pooling": (int, "average each N×N block of the tower's grid"),
        "embedding_cells": (int, "cells made from a dual encoder's embedding (default: 8 with --text)"),
        "tokenizer": (("clip", "learned"), "CLIP's BPE, or one learned from the training captions"),
        "vocab_size": (int, "the most tokens in a learned BPE"),
        "tie_word_embeddings": (bool, "use the embedding as the output layer"),
        "learn_positions": (bool, "train the position table"),
        "decoder_type": (
            ("meshed", "plain", "recurrent"),
            "a Transformer that attends to every encoder layer or to the last, or a GRU",
        ),
        "context": (("attention", "static"), "what a recurrent decoder reads of the image"),
        "d_model": (int, "the model's width"),
        "encoder_layers": (int, "layers in the encoder"),
        "decoder_layers": (int, "layers in the decoder"),
        "num_attention_heads": (int, "heads in each attention block"),
        "head_dim": (int, "a head's width (default: d_model / heads)"),
        "ffn_dim": (int, "the width inside each feed-forward block"),
        "memory_slots": (int, "learned keys and values in each encoder layer"),
        "sea_placement": (list, "any of cross, encoder and decoder_self, or none"),
        "sea_suppression": (float, "the paper's factor a"),
        "sea_gain": (str, "adaptive, or constant as a control"),
    },
    "cross-entropy": {
        "caption_style": (("plain", "verbatim"), "lower case without punctuation, or as typed"),
        "captions_per_image": (int, "use this many of an image's captions in each epoch (default: all)"),
        "label_smoothing_factor": (float, "the share of each target spread over the vocabulary"),
    },
}
_SELF_CRITICAL: _Flags = {
    "self-critical training": {
        "reward": (str, "eos, camel, clean, or your own as module:function or file.py:function"),
        "search": (("beam", "sample"), "how each image's captions are found"),
        "num_candidates": (int, "captions for each image, whose mean reward is the baseline"),
    }
}
_SHARED: _Flags = {
    "the run": {
        "data": (str, "the annotations: a file, a folder or a Hub dataset"),
        "output_dir": (str, "the run's folder; repeating a command resumes it"),
        "model": (str, "the model to continue: a folder, a Hub id, `base` or `starter`"),
        "recipe": (
            str,
            "small, base, paper, recurrent, finetune or a YAML file "
            "(default: small; base with --text; finetune for xe with --model)",
        ),
        "skip_bad": (bool, "leave out faulty images and captions, and say which"),
        "seed": (int, "of the initial weights, the data's order and dropout"),
    },
    "sentences without photos": {
        "text": (Path, "lines of text, or a table whose id column groups them by photo; may be repeated"),
        "text_share": (float, "their share of an epoch; 1 for no photos (default: each of them once)"),
        "text_bridge": (("fitted", "noise"), "from a sentence to a photo: fitted to --data, or plain noise"),
        "text_noise": (float, "multiplies the bridge's noise"),
    },
    "optimisation": {
        "batch_size": (int, "images in a step, over all processes and accumulation steps"),
        "per_device_train_batch_size": (int, "images in one forward pass, in place of --batch_size"),
        "gradient_accumulation_steps": (int, "forward passes that a step is divided into, to save memory"),
        "num_train_epochs": (float, "the most passes over the data"),
        "max_steps": (int, "stop, validate and save at this step, in place of --num_train_epochs"),
        "optim": (("adamw", "muon"), "muon moves the layers' matrices, and leaves the rest to AdamW"),
        "learning_rate": (float, "the optimizer's rate, at its peak"),
        "lr_scheduler_type": (("constant", "linear", "cosine", "inverse_sqrt"), "what follows the warm-up"),
        "warmup_steps": (float, "steps, or below 1 a share of the run"),
        "weight_decay": (float, "on matrices only"),
        "adam_beta1": (float, "AdamW's first decay"),
        "adam_beta2": (float, "AdamW's second decay"),
        "adam_epsilon": (float, "AdamW's epsilon"),
        "max_grad_norm": (float, "clip gradients to this norm; 0 for no clipping"),
        "mirror_images": (bool, "show each training image flipped left to right, every other epoch"),
        "dropout": (float, "the share of activations dropped; 0 also turns off the next two"),
        "feature_dropout": (float, "the share of the grid's numbers dropped"),
        "word_dropout": (float, "the share of the decoder's input tokens blanked"),
        "max_position_embeddings": (int, "the most tokens in a caption (default: grown to fit the data)"),
    },
    "the mean teacher": {
        "teacher_decay": (float, "β of the moving average; 0 for no teacher"),
        "teacher_warmup": (bool, "start with a lower β, for short runs"),
        "distillation_weight": (float, "how hard the student is pulled toward the teacher"),
        "distill_on": (("logits", "probs"), "what the two networks are compared on"),
    },
    "validation and saving": {
        "eval_steps": (int, "validate this often (default: each epoch)"),
        "num_beams": (int, "for validation, and saved with the model"),
        "tokenization": (("auto", "ptb", "unicode"), "how captions are split into words for CIDEr"),
        "per_device_eval_batch_size": (int, "images captioned at once"),
        "keep": (("best", "teacher", "student"), "the network that becomes the run's model"),
        "patience": (int, "stop after this many validations without a new best"),
        "save_steps": (int, "also checkpoint this often, between validations"),
        "save_total_limit": (int, "checkpoints to keep"),
        "store_tower": (bool, "whether the run's model holds the tower's weights, or names them"),
        "logging_steps": (int, "log this often"),
        "report_to": (list, "trackers, such as tensorboard or wandb, or none"),
        "run_name": (str, "the run's name in trackers"),
        "disable_tqdm": (bool, "log lines in place of progress bars"),
    },
    "hardware": {
        "cache_features": (bool, "run the tower once, and keep its features on disk"),
        "feature_cache_dir": (str, "where (default: under $SEA_CACHE, or the Hugging Face home)"),
        "mixed_precision": (("auto", "no", "bf16", "fp16"), "auto is bf16 on a GPU or CPU that has it"),
        "bf16": (bool, "the same as --mixed_precision bf16"),
        "fp16": (bool, "the same as --mixed_precision fp16"),
        "use_cpu": (bool, "even if there is a GPU"),
        "torch_compile": (bool, "compile the teacher-forced pass"),
        "dataloader_num_workers": (
            int,
            "batches loaded ahead, in threads (default: up to 8 with a GPU, else 0)",
        ),
        "ddp_timeout": (int, "seconds that processes wait for each other"),
    },
}
FLAGS = {"xe": _SHARED | _NEW_MODEL, "scst": _SHARED | _SELF_CRITICAL}


def add_train_flags(parser: argparse.ArgumentParser, stage: str) -> None:
    for title, flags in FLAGS[stage].items():
        group = parser.add_argument_group(title)
        for name, (kind, text) in flags.items():
            group.add_argument(f"--{name}", help=text, **parsing(kind))
    add_data_flags(parser)


def parsing(kind: Any) -> dict[str, Any]:
    if kind is bool:
        return {"type": _truth, "nargs": "?", "const": True, "metavar": "true|false"}
    if kind is list:
        return {"nargs": "*", "metavar": "NAME"}
    if kind is Path:
        return {"action": "append", "metavar": "FILE"}
    if isinstance(kind, tuple):
        return {"choices": kind}
    return {"type": kind, "metavar": {int: "N", float: "X", str: "NAME"}[kind]}


def _truth(word: str) -> bool:
    if word.lower() not in _TRUTHS:
        raise argparse.ArgumentTypeError(f"give true or false, not {word!r}")
    return _TRUTHS[word.lower()]


def given_flags(args: argparse.Namespace) -> dict[str, Any]:
    """The settings that the user chose, under their names in a recipe."""
    names = (name for flags in FLAGS[args.stage].values() for name in flags)
    given = {name: value for name in names if (value := getattr(args, name)) is not None}
    for name, value in given.items():
        if isinstance(value, list) and name != "text":
            given[name] = [word for words in value for word in words.split(",") if word not in ("", "none")]
    switches = {name: given.pop(name) for name in ("bf16", "fp16") if name in given}
    if switches:
        given.setdefault("mixed_precision", next((name for name, on in switches.items() if on), "no"))
    return given
