"""A script that runs fast-sugiyama: for each graph on standard input, a line with each part's `[vertex, x]` pairs.

Native code that overflows its stack or never returns can only be survived from outside its process.
"""

import json
import sys

_MOST_EDGES_TO_TRANSPOSE = 1000


def main() -> None:
    from fast_sugiyama import from_edges

    request = json.load(sys.stdin)
    for edges in request["graphs"]:
        try:
            parts = from_edges(
                [(source, target) for source, target in edges],
                vertex_spacing=request["spacing"],
                dummy_vertices=False,
                ranking_type="minimize",
                transpose=len(edges) <= _MOST_EDGES_TO_TRANSPOSE,
                check_layout=False,
            )
        except BaseException:  # A Rust panic is not an Exception.
            places = []
        else:
            places = [[(vertex, x) for vertex, (x, _) in positions] for positions, *_ in parts]
        print(json.dumps(places), flush=True)


if __name__ == "__main__":
    main()
