"""Spells a graph's launches, for `str`."""


cdef int spell_steps(list steps, list lines, str indent) except -1:
    """Add a line for each launch and block. Those of a straight graph wait for the one before."""
    cdef Launch launch
    cdef dict labels = {}
    cdef list waits, before = []
    for launch in steps:
        if launch.role == REPEAT_TEST:
            continue
        labels[launch.index] = label = str(len(lines) + 1)
        name = launch.call.name if launch.role == KERNEL else "while" if launch.role == WHILE_TEST else "if"
        waits = before if launch.waits is None else [labels[index] for index in launch.waits]
        after = f" after {', '.join(waits)}" if waits else ""
        lines.append(f"{indent}{label}: {name}{after}" + (f" (alone: {launch.why_alone})" if launch.why_alone else ""))
        spell_steps(launch.body or [], lines, indent + "  ")
        before = [label]
    return 0
