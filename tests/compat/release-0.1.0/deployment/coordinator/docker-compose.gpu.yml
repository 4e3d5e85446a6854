# Copy this to docker-compose.override.yml to use a GPU. It needs the NVIDIA Container Toolkit.
services:
  serverapp:
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
