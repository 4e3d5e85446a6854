"""Who should train with whom (Jiang and Wu's coalition formation game)."""
