"""Everything that starts Flower: simulations, a deployment's bundle, and its services.

Importing this package turns off Flower's and Ray's telemetry. Flower reads that setting when it is
imported, so an entry point must import this package first.
"""

from fedtally.deploy.quiet import keep_quiet

keep_quiet()
