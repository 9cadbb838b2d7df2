"""Back ends that run a whole chain in few passes over memory.

`lowering` turns primitives into one flat `program`, which `cpu` and `cuda` both interpret, once
for each stream. The primitives' own `run` methods are the definition that they are tested against.
"""
