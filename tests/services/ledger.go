// Keeps a CPU busy in a method, below a function.
package main

import "fmt"

type Ledger struct{ rows map[int]int }

//go:noinline
func (ledger *Ledger) Post(key int) { ledger.rows[key%1000]++ }

//go:noinline
func settle(ledger *Ledger) {
	for key := 0; ; key++ {
		ledger.Post(key)
	}
}

func main() {
	fmt.Println("ready")
	settle(&Ledger{map[int]int{}})
}
