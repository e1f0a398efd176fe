"""Hugging Face BERT, DistilBERT and GPT-2 weights, in MindSpore networks."""
