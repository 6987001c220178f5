"""The capped walk: every model of up to `max_size` terms, for any number of terms."""
