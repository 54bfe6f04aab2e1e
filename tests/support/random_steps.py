"""Random schedule steps, drawn from the shape of the program alone and never tried first."""

from tirjit import tir
from tirjit.script import from_source

__all__ = ["STEPS", "random_step"]

STEPS = {}
"""For each primitive, its weight and the function that draws its arguments."""


def draws(**weights):
    def register(function):
        STEPS.update((name, (weight, function)) for name, weight in weights.items())
        return function

    return register


class Site:
    """A random block of a schedule, its loops, and one of them."""

    def __init__(self, sch, rng):
        self.sch, self.rng = sch, rng
        self.blocks = sch.get_child_blocks("root")
        for block in self.blocks:
            self.blocks += sch.get_child_blocks(block)
        self.block = rng.choice(self.blocks)
        self.stmt, self.loops = sch.get(self.block), sch.get_loops(self.block)
        self.place = rng.randrange(len(self.loops)) if self.loops else None

    @property
    def loop(self):
        return self.loops[self.place]

    def chance(self, share):
        return self.rng.random() < share

    def region(self, kind):
        """Give the place and the buffer of one of the block's reads or writes."""
        regions = self.stmt.reads if kind == "read" else self.stmt.writes
        index = self.rng.randrange(len(regions))
        return index, regions[index].buffer


def random_step(sch, rng, names):
    """Give the name of a primitive and its arguments."""
    while True:
        (name,) = rng.choices(names, [STEPS[name][0] for name in names])
        for _ in range(3):
            site = Site(sch, rng)
            if (arguments := STEPS[name][1](site, name)) is not None:
                return name, arguments


def needs_loops(function):
    return lambda site, name: function(site, name) if site.loops else None


# Loops.


@draws(split=12)
@needs_loops
def split(site, _):
    if site.chance(0.15):
        return site.loop, site.sch.sample_perfect_tile(site.loop, 2)
    factors = [None, *site.rng.choices([1, 2, 2, 3, 4, 4, 5, 8], k=site.rng.choice([1, 1, 1, 2]))]
    if site.chance(0.25):
        site.rng.shuffle(factors)
    return site.loop, factors, site.chance(0.8)


@draws(fuse=5)
def fuse(site, _):
    if len(site.loops) > 1:
        first = site.rng.randrange(len(site.loops) - 1)
        return site.loops[first : first + site.rng.choice([2, 2, 3])]


@draws(reorder=8)
def reorder(site, _):
    if len(site.loops) > 1:
        return site.rng.sample(site.loops, site.rng.randint(2, min(len(site.loops), 4)))


@draws(merge=2)
@needs_loops
def merge(site, _):
    others = [site.sch.get_loops(block) for block in site.blocks if block is not site.block]
    if others := [loops[0] for loops in others if loops]:
        return site.loops[0], site.rng.choice(others)


@draws(loop_partition=2)
@needs_loops
def loop_partition(site, _):
    return site.loop, site.rng.choice([[1, None], [2, None], [1, 2, None], [None, 1]])


@draws(parallel=4, vectorize=6, unroll=2, add_unit_loop=1, blockize=3)
@needs_loops
def one_loop(site, name):
    return [site.loops[-1] if name == "vectorize" and site.chance(0.7) else site.loop]


@draws(annotate=0.5, unannotate=0.2)
def annotation(site, name):
    return [site.block, "note", 1][: 3 if name == "annotate" else 2]


@draws(reorder_block_iter_var=1)
def iterator_order(site, _):
    count = len(site.stmt.iter_vars)
    return site.block, site.rng.sample(range(count), count)


# Moving and staging.


@draws(pack=3, cache_padded=0.5)
def operand_copy(site, name):
    if site.stmt.reads:
        place = [site.loop] if name == "pack" and site.loops and site.chance(0.8) else []
        return site.block, site.region("read")[0], *place


@draws(compute_at=10, reverse_compute_at=10)
def move(site, name):
    partners = site.sch.get_consumers if name == "compute_at" else site.sch.get_producers
    owners = site.blocks if site.chance(0.05) else partners(site.block)
    if owners and (loops := site.sch.get_loops(site.rng.choice(owners))):
        return site.block, site.rng.choice(loops), site.chance(0.2), site.rng.choice([-1, -1, -2])


@draws(compute_inline=3, reverse_compute_inline=3)
def inline(site, name):
    partners = site.sch.get_consumers if name == "compute_inline" else site.sch.get_producers
    return [site.block] if partners(site.block) else None


@draws(cache_read=5, cache_write=5, cache_inplace=1, set_scope=1)
def cache(site, name):
    kind = "write" if name in ("cache_write", "set_scope") else "read"
    if getattr(site.stmt, f"{kind}s"):
        consumers = [[site.block]] if name == "cache_read" and site.chance(0.4) else []
        return site.block, site.region(kind)[0], site.rng.choice(["local", "global"]), *consumers


@draws(reindex=2)
def reindex(site, _):
    kind = site.rng.choice(["read", "write"])
    if getattr(site.stmt, f"{kind}s"):
        return site.block, (kind, site.region(kind)[0])


@draws(reindex_cache_read=1, reindex_cache_write=1)
def reindex_cache(site, name):
    kind = name.rpartition("_")[2]
    if getattr(site.stmt, f"{kind}s") and site.stmt.iter_vars:
        return site.block, site.region(kind)[0], "local", index_map(site, len(site.stmt.iter_vars))


@draws(rolling_buffer=4)
@needs_loops
def rolling_buffer(site, _):
    """For a block that shares its outermost loop with a consumer."""
    consumers = [site.sch.get_loops(each) for each in site.sch.get_consumers(site.block)]
    outermost = {site.sch.get_sref(loops[0]) for loops in consumers if loops}
    return (site.block, 0) if site.sch.get_sref(site.loops[0]) in outermost else None


# Reductions and padding.


@draws(decompose_reduction=5, rfactor=5)
@needs_loops
def reduction(site, name):
    if site.stmt.init is None:
        return None
    if name == "decompose_reduction":
        return site.block, site.loop
    return site.loops[-1] if site.chance(0.5) else site.loop, site.rng.choice([0, -1])


@draws(pad_einsum=2)
def pad_einsum(site, _):
    return site.block, site.rng.choices([1, 2, 4], k=len(site.stmt.iter_vars))


@draws(decompose_padding=3)
@needs_loops
def decompose_padding(site, _):
    value = getattr(site.stmt.body, "value", None)
    return (site.block, site.loop) if getattr(value, "intrinsic", None) == "if_then_else" else None


# Layout.


def index_map(site, rank):
    """Give a map of so many indices. A few of them merge cells."""
    place, factor = site.rng.randrange(rank), site.rng.choice([2, 3, 4])

    def changed(*parts):
        return lambda *old: [*old[:place], *(part(old[place]) for part in parts), *old[place + 1 :]]

    maps = [
        lambda *old: old[::-1],
        lambda *old: [*old[:place], old[place] // factor, *old[place + 1 :], old[place] % factor],
        changed(lambda x: x // factor, lambda x: x % factor),
        changed(lambda x: x % factor, lambda x: x // factor),
        changed(lambda x: x + 1),
        changed(lambda x: x % factor),
        lambda *old: [old[0] * 8 + old[-1], *old[1:-1]],
        lambda *old: [old[0] + old[-1], *old[1:]],
    ]
    return tir.IndexMap.from_func(site.rng.choices(maps, [4, 4, 4, 2, 1, 1, 2, 1])[0], ndim=rank)


@draws(transform_layout=4, storage_align=1)
def layout(site, name):
    """Only of temporaries: a new layout of a parameter would need new arguments."""
    kind = "write" if name == "storage_align" else site.rng.choice(["read", "write"])
    if not getattr(site.stmt, f"{kind}s"):
        return None
    index, buffer = site.region(kind)
    if buffer in set(site.sch.mod["main"].buffer_map.values()) or not buffer.shape:
        return None
    if name == "storage_align":
        return site.block, index, site.rng.randrange(len(buffer.shape)), 4, site.rng.randrange(4)
    padding = tir.const(0, buffer.dtype) if site.chance(0.4) else None
    return site.block, (kind, index), index_map(site, len(buffer.shape)), padding


@draws(transform_block_layout=2)
def block_layout(site, _):
    if site.stmt.iter_vars:
        return site.block, index_map(site, len(site.stmt.iter_vars))


@draws(pack=2)
@needs_loops
def pack(site, _):
    return (site.block, site.region("read")[0], site.loop) if site.stmt.reads else None


@draws(cache_index=0.5)
def cache_index(site, _):
    return site.block, "local", site.rng.choice([0, 2])


# Tensorization.

COPY = """
@T.prim_func
def copy(a: T.handle, b: T.handle):
    step, other = T.int64(), T.int64()
    A = T.match_buffer(a, (size,), dtype, offset_factor=1, strides=[step])
    B = T.match_buffer(b, (size,), dtype, offset_factor=1, strides=[other])
    with T.block("root"):
        T.reads(A[0:size])
        T.writes(B[0:size])
        for i in range(size):
            with T.block("copy"):
                v = T.axis.spatial(size, {})
                B[v] = A[v]
"""


@draws(tensorize=4)
@needs_loops
def tensorize(site, _):
    """Offer a copying block a copy as long as its last loop, which runs backwards."""
    value, size = getattr(site.stmt.body, "value", None), site.sch.get(site.loops[-1]).extent
    if not isinstance(value, tir.BufferLoad) or not isinstance(size, tir.IntImm) or size.value < 1:
        return None
    names = {"size": size.value, "dtype": str(value.dtype)}
    pattern, backwards = (from_source(COPY.format(v), names) for v in ("i", "size - 1 - i"))
    name = f"fuzzer.copy_{size.value}_{value.dtype}"
    tir.TensorIntrin.register(name, pattern, backwards, override=True)
    return site.loops[-1], name
