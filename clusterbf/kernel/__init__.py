"""The compiled walk over models: arrays in, arrays out. `docs/architecture.md` has the design."""
