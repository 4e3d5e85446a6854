"""What `import fedtally` offers."""
