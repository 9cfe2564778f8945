"""Hand-tuned kernels for float32 on a CPU. Each has a plain torch twin outside this package.

``switch`` decides between them. ``logit_pass`` reads a step's logits, ``attention`` reads keys
and values from their slots, and ``prompt_attention`` those that many rows share. ``layers`` stands
in for linear layers, with the LLVM product of ``products``. ``threads`` runs them all on torch's
own OpenMP threads.
"""
