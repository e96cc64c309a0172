"""The blend: unlike experts, mixed by how their answers did as they were served."""
