"""Every use of Flower's private modules and attributes, and every patch to Flower.

The rest of fedtally imports only `flwr.app`, `flwr.clientapp`, `flwr.serverapp` and
`flwr.serverapp.strategy`. Any release of Flower may change the others, so it is pinned exactly.
Each module here lists the internals that it relies on: check those when the pin moves.
"""
