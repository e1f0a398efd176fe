"""Tiny checkpoints in Hugging Face's layout, and forward passes in plain NumPy, written from the papers."""

import json
import math
import string

import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers.implementations import ByteLevelBPETokenizer

from jointflow.errors import JointflowError
from jointflow.recipes.run import Run

WIDTH, HEADS, LAYERS, INNER, POSITIONS = 16, 4, 2, 24, 96
LETTERS = string.ascii_lowercase + string.digits
WORDS = ["the", "a", "is", "in", "of", "who", "where", "what", "good", "bad", "film", "city"]
WORDS += ["does", "live", "lives"]
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", "?", ",", *WORDS]
PIECES = list(dict.fromkeys([*PIECES, *LETTERS, *(f"##{letter}" for letter in LETTERS)]))

# query, key, value, output, norm, first and second feed-forward layer, norm
BERT_LAYER = [f"attention.self.{name}" for name in ("query", "key", "value")]
BERT_LAYER += ["attention.output.dense", "attention.output.LayerNorm"]
BERT_LAYER += ["intermediate.dense", "output.dense", "output.LayerNorm"]
DISTILBERT_LAYER = [f"attention.{name}_lin" for name in ("q", "k", "v", "out")]
DISTILBERT_LAYER += ["sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"]
LAYER_NAMES = {"bert": ("encoder.layer", BERT_LAYER), "distilbert": ("transformer.layer", DISTILBERT_LAYER)}
CONFIGS = {
    "bert": {"hidden_size": WIDTH, "intermediate_size": INNER, "num_hidden_layers": LAYERS}
    | {"num_attention_heads": HEADS, "max_position_embeddings": POSITIONS, "type_vocab_size": 2},
    "distilbert": {"dim": WIDTH, "hidden_dim": INNER, "n_layers": LAYERS, "n_heads": HEADS}
    | {"max_position_embeddings": POSITIONS, "activation": "gelu"},
    "gpt2": {"n_embd": WIDTH, "n_layer": LAYERS, "n_head": HEADS, "n_positions": POSITIONS, "n_inner": None},
}


def make_run(folder, data=None, name="out"):
    for part in (name, f"{name}-checkpoint", "cache"):
        (folder / part).mkdir(exist_ok=True)
    data = data or folder
    return Run(data, data, folder / name, folder / f"{name}-checkpoint", folder / "cache")


def from_hub(run, name, families):
    from jointflow.recipes.pretrained.source import open_pretrained

    try:
        return open_pretrained(run, name, families)
    except JointflowError as error:
        if "Hugging Face" not in str(error):
            raise
        pytest.skip(f"needs {name} from Hugging Face")


def write_model(folder, family="bert", *, edit=lambda tensors: tensors, config=None, deviation=0.3):
    """Returns the tensors as they were before `edit`."""
    folder.mkdir(parents=True, exist_ok=True)
    if family == "gpt2":
        tokenizer = ByteLevelBPETokenizer()
        tokenizer.train_from_iterator(
            [], vocab_size=257, special_tokens=["<|endoftext|>"], show_progress=False
        )
        tokenizer.save_model(str(folder))
    else:
        (folder / "vocab.txt").write_text("\n".join(PIECES) + "\n")
    size = 257 if family == "gpt2" else len(PIECES)
    random = np.random.default_rng(0)
    tensors = {}
    for name, shape in (_gpt2_shapes(size) if family == "gpt2" else _encoder_shapes(family, size)).items():
        is_gain = len(shape) == 1 and name.endswith("weight")
        tensors[name] = (is_gain + deviation * random.standard_normal(shape)).astype(np.float32)
    save_file(edit(dict(tensors)), folder / "model.safetensors")
    document = {"model_type": family, "vocab_size": size, **CONFIGS[family], **(config or {})}
    (folder / "config.json").write_text(json.dumps(document))
    return tensors


def encode_by_hand(tensors, family, ids, segments, heads=HEADS):
    """One row, with no padding -> [length, width]"""

    def linear(x, name):
        return x @ tensors[f"{name}.weight"].T + tensors[f"{name}.bias"]

    x = tensors["embeddings.word_embeddings.weight"][ids].astype(np.float64)
    x += tensors["embeddings.position_embeddings.weight"][: len(ids)]
    if family == "bert":
        x += tensors["embeddings.token_type_embeddings.weight"][segments]
    x = _norm(tensors, x, "embeddings.LayerNorm", 1e-12)
    prefix, parts = LAYER_NAMES[family]
    for layer in range(sum(name.endswith(f"{parts[0]}.bias") for name in tensors)):
        query, key, value, out, norm, first, second, last_norm = (
            f"{prefix}.{layer}.{part}" for part in parts
        )
        attended = _attend(linear(x, query), linear(x, key), linear(x, value), heads, causal=False)
        x = _norm(tensors, x + linear(attended, out), norm, 1e-12)
        inner = linear(x, first)
        inner = inner * (1 + np.vectorize(math.erf)(inner / math.sqrt(2))) / 2
        x = _norm(tensors, x + linear(inner, second), last_norm, 1e-12)
    return x


def decode_by_hand(tensors, ids):
    """One row -> the next token's logits [length, vocabulary]"""

    def linear(x, name):
        return x @ tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

    x = tensors["wte.weight"][ids].astype(np.float64) + tensors["wpe.weight"][: len(ids)]
    for layer in (f"h.{number}" for number in range(LAYERS)):
        together = linear(_norm(tensors, x, f"{layer}.ln_1", 1e-5), f"{layer}.attn.c_attn")
        x = x + linear(_attend(*np.split(together, 3, axis=1), HEADS, causal=True), f"{layer}.attn.c_proj")
        inner = linear(_norm(tensors, x, f"{layer}.ln_2", 1e-5), f"{layer}.mlp.c_fc")
        inner = inner * (1 + np.tanh(math.sqrt(2 / math.pi) * (inner + 0.044715 * inner**3))) / 2
        x = x + linear(inner, f"{layer}.mlp.c_proj")
    return _norm(tensors, x, "ln_f", 1e-5) @ tensors["wte.weight"].T


def softmax(scores):
    shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return shares / shares.sum(axis=-1, keepdims=True)


def _attend(query, key, value, heads, causal):
    outputs = []
    for q, k, v in zip(*(np.split(part, heads, axis=1) for part in (query, key, value)), strict=True):
        scores = q @ k.T / math.sqrt(q.shape[1])
        outputs.append(softmax(np.where(np.tri(len(q)), scores, -np.inf) if causal else scores) @ v)
    return np.concatenate(outputs, axis=1)


def _norm(tensors, x, name, epsilon):
    standard = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + epsilon)
    return standard * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]


def _encoder_shapes(family, size):
    tables = {"word": size, "position": POSITIONS} | ({"token_type": 2} if family == "bert" else {})
    shapes = {f"embeddings.{name}_embeddings.weight": (count, WIDTH) for name, count in tables.items()}
    parts = {"embeddings.LayerNorm": (WIDTH,)}
    sizes = [*[(WIDTH, WIDTH)] * 4, (WIDTH,), (INNER, WIDTH), (WIDTH, INNER), (WIDTH,)]
    prefix, names = LAYER_NAMES[family]
    for layer in range(LAYERS):
        parts |= {f"{prefix}.{layer}.{name}": shape for name, shape in zip(names, sizes, strict=True)}
    for name, shape in parts.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes


def _gpt2_shapes(size):
    layer = {"ln_1": (WIDTH,), "attn.c_attn": (WIDTH, 3 * WIDTH), "attn.c_proj": (WIDTH, WIDTH)}
    layer |= {"ln_2": (WIDTH,), "mlp.c_fc": (WIDTH, 4 * WIDTH), "mlp.c_proj": (4 * WIDTH, WIDTH)}
    parts = {f"h.{number}.{name}": shape for number in range(LAYERS) for name, shape in layer.items()}
    shapes = {"wte.weight": (size, WIDTH), "wpe.weight": (POSITIONS, WIDTH)}
    for name, shape in (parts | {"ln_f": (WIDTH,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return shapes
