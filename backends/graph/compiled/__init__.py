"""The runtime that the native code of Relax functions calls. It is compiled as a kernel is.

An operation takes a frame and a table of operands, whose first entry counts the rest. After a
failure the operations only free memory, so generated code runs on to its end without testing a
status. The first operation that needs the GIL takes it, and the next kernel or loop iteration
releases it.
"""

from .blocks import *  # noqa: F403
from .entering import *  # noqa: F403
from .exchange import *  # noqa: F403
from .steps import *  # noqa: F403
