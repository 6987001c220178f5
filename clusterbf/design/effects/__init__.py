"""Fixed effects: factors of very many levels, whose indicators are never made dense."""
