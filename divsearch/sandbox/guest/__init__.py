"""What runs inside a sandbox, where this folder is the top-level package `guest`.

It imports only the standard library.
"""
