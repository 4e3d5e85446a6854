# Gives the coordinator and one member a GPU. It needs the NVIDIA Container Toolkit.
#   docker compose -f docker-compose.yml -f docker-compose.gpu.yml up --build
x-gpu: &gpu
  deploy:
    resources:
      reservations:
        devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

services:
  setup:
    build:
      args: [BUILD_FOR=gpu]
  serverapp: *gpu
  alder: *gpu
