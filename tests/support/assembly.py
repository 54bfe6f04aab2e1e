"""Reading the loops of x86-64 and AArch64 assembly."""

import re

VECTOR = r"%[xyz]mm\d+|\b[vq]\d+\b"
SPILL = r"%[xyz]mm\d+, -?\d*\(%r[sb]p\)|\bst(r|p|ur)\s+q\d+.*\[(sp|x29)"
_JUMP = re.compile(r"\s+(?:j\w+|b(?:\.\w+)?|[ct]bn?z)\s.*(\.LBB\w+)")


def loops_with(instruction, assembly):
    """Give the text of each loop that has an instruction, the shortest first."""
    lines = assembly.splitlines()
    labels = {line.partition(":")[0]: at for at, line in enumerate(lines) if line[:4] == ".LBB"}
    jumps = [(at, _JUMP.match(line)) for at, line in enumerate(lines)]
    loops = ("\n".join(lines[labels[jump[1]] : at]) for at, jump in jumps if jump)
    return sorted((each for each in loops if re.search(instruction, each)), key=len)


def hottest_loop(assembly):
    """Give the loop with the most vector instructions, of those that have no branch inside."""
    innermost = [each for each in loops_with(VECTOR, assembly) if each.count(".LBB") == 1]
    return max(innermost, key=lambda loop: len(re.findall(VECTOR, loop)))
