"""A WordPiece vocabulary for training from scratch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from tokenizers import Tokenizer
from tokenizers.implementations import BertWordPieceTokenizer

_SPECIAL = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")


def learn_tokenizer(texts: Iterable[str], words: int = 8000, parts: int = 3000) -> Tokenizer:
    """Every character, the commonest words, and the commonest parts of the other words.

    The library's own trainer breaks ties in hash order. Every worker and retry needs the same vocabulary.
    """
    blank = _tokenizer(_SPECIAL)
    counts = Counter(
        word
        for text in texts
        for word, _ in blank.pre_tokenizer.pre_tokenize_str(blank.normalizer.normalize_str(text))
    )
    ranked = [word for word, _ in counts.most_common()]
    characters = sorted(set("".join(ranked)))
    pieces = Counter(
        ("##" if start else "") + word[start : start + size]
        for word in ranked
        for size in (2, 3, 4)
        for start in range(len(word) - size + 1)
    )
    common_parts = [piece for piece, _ in pieces.most_common(parts)]
    return _tokenizer(
        [*_SPECIAL, *characters, *(f"##{c}" for c in characters), *ranked[:words], *common_parts]
    )


def _tokenizer(pieces: Iterable[str]) -> Tokenizer:
    vocabulary = {piece: index for index, piece in enumerate(dict.fromkeys(pieces))}
    return Tokenizer.from_str(BertWordPieceTokenizer(vocabulary).to_str())
