"""Runs fast-sugiyama. Its native code may overflow the stack or never return, so only a child process calls this."""

from fast_sugiyama import from_edges

_MOST_EDGES_TO_TRANSPOSE = 1000


def arrange(edges: list[tuple[int, int]], spacing: int) -> list[dict[int, float]]:
    """The x of each vertex, for each connected part of the graph."""
    try:
        parts = from_edges(
            edges,
            vertex_spacing=spacing,
            dummy_vertices=False,
            ranking_type="minimize",
            transpose=len(edges) <= _MOST_EDGES_TO_TRANSPOSE,
            check_layout=False,
        )
    except BaseException:  # A Rust panic is not an Exception.
        return []
    return [{int(vertex): x for vertex, (x, _) in positions} for positions, *_ in parts]
