"""A beam search whose nodes are sessions: a scratch cell scores a move, and a fork makes it.

python examples/tree_search.py
"""

import cellkeep

START, GOAL, WIDTH = 3, 82, 2
MOVES = ["n += 1", "n -= 1", "n *= 2", "n *= n"]


def search(root: cellkeep.Session) -> cellkeep.Session:
    """The first session in which `n` has reached the goal."""
    beam = [root.fork()]
    while beam[0].get("n") != GOAL:
        tried = [
            (node.run(f"{move}; abs(n - {GOAL})", scratch=True, result="json").json, move, node)
            for node in beam
            for move in MOVES
        ]
        children = []
        for _, move, node in sorted(tried, key=lambda it: it[:2])[:WIDTH]:
            children.append(node.fork())
            children[-1].run(f"{move}; moves.append({move!r})")
        for node in beam:
            node.close()
        beam = children
    return beam[0]


if __name__ == "__main__":
    with cellkeep.Manager(workspace=":private") as manager:
        session = manager.session()
        session.run(f"n, moves = {START}, []")
        session.restore(search(session))
        print(f"{START} becomes {session.get('n')} by", ", ".join(session.get("moves")))
