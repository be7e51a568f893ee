// Keeps a CPU busy in one function, below another. Run it with --no-turbo-inlining.
function post(rows) {
    for (let key = 0; key < 100000; key++) rows[key % 1000] += key & 3;
}

function settle(rounds) {
    const rows = new Array(1000).fill(0);
    for (let round = 0; round < rounds; round++) post(rows);
}

settle(100);
console.log("ready");
setInterval(settle, 0, 500);
