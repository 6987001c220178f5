"""The distributions of the response, each in a folder of its own."""
