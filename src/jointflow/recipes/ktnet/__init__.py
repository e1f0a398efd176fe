"""Extractive question answering with KT-NET (Yang et al., ACL 2019)."""
