"""Keeps a CPU busy in one function, below another."""

import itertools


def post(rows, key):
    for offset in range(100):
        rows[(key + offset) % 1000] += 1


def settle(rows):
    for key in itertools.count():
        post(rows, key)


print("ready", flush=True)
settle([0] * 1000)
