"""Asks for a URL at set times, whatever has been answered, as a proxy with a pool does.

Usage: arrivals.py URL, with the seconds of each request on standard input. It prints how many
milliseconds each took.
"""

import asyncio
import sys
import time
from urllib.parse import urlsplit

url = urlsplit(sys.argv[1])
pool = []


async def ask():
    while pool and pool[-1][0].at_eof():
        pool.pop()[1].close()
    reader, writer = pool.pop() if pool else await asyncio.open_connection(url.hostname, url.port)
    began = time.monotonic()
    writer.write(f"GET /?{url.query} HTTP/1.1\r\nHost: a\r\n\r\n".encode())
    await reader.readuntil(b"ok\n")
    took = time.monotonic() - began
    pool.append((reader, writer))
    return took * 1000


async def main(times):
    began, asked = time.monotonic(), []
    for seconds in times:
        if began + seconds > time.monotonic():
            await asyncio.sleep(began + seconds - time.monotonic())
        asked.append(asyncio.create_task(ask()))
    print(*await asyncio.gather(*asked))


asyncio.run(main([float(word) for word in sys.stdin.read().split()]))
