"""Judge derived unwind records against a compiler's, by single-stepping wherever the two differ.

Only `rewriting` imports objsmith. The rest reads objects and tables by itself, disassembles with capstone and runs
the code in Unicorn, so that a fault of objsmith's cannot hide in the judge too.
"""
