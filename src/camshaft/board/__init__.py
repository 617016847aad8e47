"""Reaching a board: its file, a link to it, and a bundle's round trip there."""

from camshaft.board.file import Board, read_board
from camshaft.board.link import Link, connect

__all__ = ["Board", "Link", "connect", "read_board"]
