"""The clusters that can be tested."""

from typing import NamedTuple


class Seat(NamedTuple):
    broker: str
    is_witness: bool = False


A, B, WITNESS = Seat("broker-a"), Seat("broker-b"), Seat("broker-a", is_witness=True)
LAYOUTS = {
    "trio": [A, A, A],
    "pair": [A, A, WITNESS],
    "two-brokers": [A, A, B, B, WITNESS],
}
