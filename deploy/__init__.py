"""The runtimes that start Flower."""

from fedtally.deploy.quiet import keep_quiet

keep_quiet()  # here, so that it comes before any of them imports Flower or Ray
