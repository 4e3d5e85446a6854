"""Every use of Flower's private modules, and every patch to Flower."""
