"""Templates of the files in a deployment. ROLE.NAME.jinja becomes NAME."""
