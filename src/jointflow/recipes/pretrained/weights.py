"""A checkpoint's tensors under our networks' names. The networks' own names load too."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import nn
from safetensors import SafetensorError, deserialize

from jointflow.errors import BadData, Problem
from jointflow.recipes.pretrained.source import Pretrained, read_object

_PREFIX = re.compile(r"(module\.)?(bert\.|distilbert\.|transformer\.(?!layer\.))?")
_OLD_ENDINGS = {"gamma": "weight", "beta": "bias"}
_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2"}
_NAMES_SHOWN = 8

# Our name, and each family's, for the parts outside the layers and then for those of a layer.
_EMBEDDINGS = {
    "words": "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "segments": "embeddings.token_type_embeddings",
    "norm": "embeddings.LayerNorm",
}
_OUTSIDE = {
    "bert": _EMBEDDINGS,
    "distilbert": _EMBEDDINGS,
    "gpt2": {"words": "wte", "positions": "wpe", "norm": "ln_f"},
}
_INSIDE = {
    "attention.query": ("attention.self.query", "attention.q_lin", "attn.c_attn"),
    "attention.key": ("attention.self.key", "attention.k_lin", "attn.c_attn"),
    "attention.value": ("attention.self.value", "attention.v_lin", "attn.c_attn"),
    "attention.out": ("attention.output.dense", "attention.out_lin", "attn.c_proj"),
    "attention_norm": ("attention.output.LayerNorm", "sa_layer_norm", "ln_1"),
    "widen": ("intermediate.dense", "ffn.lin1", "mlp.c_fc"),
    "narrow": ("output.dense", "ffn.lin2", "mlp.c_proj"),
    "output_norm": ("output.LayerNorm", "output_layer_norm", "ln_2"),
}
_LAYER = {"bert": ("encoder.layer", 0), "distilbert": ("transformer.layer", 1), "gpt2": ("h", 2)}
_THIRDS = ("attention.query", "attention.key", "attention.value")


class Weights:
    def __init__(self, model: Pretrained) -> None:
        self._folder, self._family = model.folder, model.shape.family
        self._tensors = {
            _plain(name): tensor for file in _files(model.folder) for name, tensor in _read(file)
        }

    def get(self, name: str) -> np.ndarray | None:
        return self._tensors.get(name)

    def load_body(self, body: nn.Cell) -> None:
        """Set every weight of a `Transformer`, or refuse with the names of those that are missing."""
        missing, misshapen = [], []
        for ours, weight in body.parameters_and_names():
            name, tensor = self._find(ours)
            if tensor is None:
                missing.append(name)
            elif tensor.shape != weight.shape:
                misshapen.append(f"{name} is {list(tensor.shape)}, not {list(weight.shape)}")
            else:
                assign(weight, tensor)
        faults = {"Lacks these weights": missing, "These weights don't fit config.json": misshapen}
        if problems := [
            Problem(f"{lead}: {_listed(names)}.", self._folder) for lead, names in faults.items() if names
        ]:
            raise BadData(problems)

    def load_if_fits(self, cell: nn.Cell, *prefixes: str) -> bool:
        """Set all of a cell's weights from those under the first prefix that has them, or set none."""
        for prefix in prefixes:
            pairs = [(weight, self.get(f"{prefix}.{name}")) for name, weight in cell.parameters_and_names()]
            fitting = [(w, tensor) for w, tensor in pairs if tensor is not None and tensor.shape == w.shape]
            if len(fitting) == len(pairs):
                for weight, tensor in fitting:
                    assign(weight, tensor)
                return True
        return False

    def _find(self, ours: str) -> tuple[str, np.ndarray | None]:
        if f"body.{ours}" in self._tensors:
            return f"body.{ours}", self._tensors[f"body.{ours}"]
        part, _, kind = ours.rpartition(".")
        if not part.startswith("layers."):
            name = f"{_OUTSIDE[self._family][part]}.{kind}"
            return name, self.get(name)
        _, number, part = part.split(".", 2)
        layers, column = _LAYER[self._family]
        name = f"{layers}.{number}.{_INSIDE[part][column]}.{kind}"
        tensor = self.get(name)
        if tensor is not None and self._family == "gpt2":
            # GPT-2 keeps its matrices the other way round, and query, key and value in one.
            tensor = np.array_split(tensor.T, 3)[_THIRDS.index(part)] if part in _THIRDS else tensor.T
        return name, tensor


def assign(weight: ms.Parameter, values: np.ndarray) -> None:
    weight.set_data(ms.Tensor(np.ascontiguousarray(values, np.float32)))


def _files(folder: Path) -> list[Path]:
    if (folder / "model.safetensors").is_file():
        return [folder / "model.safetensors"]
    index = folder / "model.safetensors.index.json"
    if index.is_file():
        return [folder / name for name in sorted(set(read_object(index).get("weight_map", {}).values()))]
    hint = "pytorch_model.bin is a pickle, and is not read. transformers' save_pretrained converts it."
    raise BadData(Problem("Has no model.safetensors.", folder, hint=hint))


def _read(file: Path) -> Iterator[tuple[str, np.ndarray]]:
    try:
        entries = deserialize(file.read_bytes())
    except (SafetensorError, OSError) as error:
        hint = "Download it again. A clone made without Git LFS holds only a pointer."
        raise BadData(Problem(f"Can't be read as safetensors: {error}", file, hint=hint)) from None
    for name, entry in entries:
        if entry["dtype"] == "BF16":  # the upper half of a float32; NumPy has no such type
            halves = np.frombuffer(entry["data"], "<u2")
            yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])
        elif entry["dtype"] in _TYPES:
            yield name, np.frombuffer(entry["data"], _TYPES[entry["dtype"]]).reshape(entry["shape"])


def _plain(name: str) -> str:
    part, dot, kind = _PREFIX.sub("", name, count=1).rpartition(".")
    return part + dot + _OLD_ENDINGS.get(kind, kind)


def _listed(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    more = f"; and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return "; ".join(names[:_NAMES_SHOWN]) + more
