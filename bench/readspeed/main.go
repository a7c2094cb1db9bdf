// Command readspeed prints how many gigabytes a second some threads can read from memory. That is the limit of decode.
package main

import (
	"flag"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/host/memory"
)

const (
	arenaBytes = 1 << 30 // beyond any cache
	lineBytes  = 64
	repeats    = 8
)

func main() {
	threads := flag.Int("threads", 2, "threads that read")
	flag.Parse()
	arena, err := memory.Map(arenaBytes)
	if err != nil || *threads < 1 {
		log.Fatalf("cannot read memory with %d threads: %v", *threads, err)
	}
	for i := 0; i < len(arena); i += lineBytes {
		arena[i] = 1
	}
	best := 0.0
	for _, cursors := range []int{1, 4, 8} { // processors differ in which is fastest
		start, share := time.Now(), len(arena) / *threads
		var group sync.WaitGroup
		for thread := range *threads {
			group.Go(func() {
				for range repeats {
					read(arena[thread*share:][:share], cursors)
				}
			})
		}
		group.Wait()
		best = max(best, repeats*arenaBytes/time.Since(start).Seconds())
	}
	fmt.Printf("%.2f\n", best/1e9)
}

// read takes a byte of each cache line, from so many places in turn.
//
//go:noinline
func read(data []byte, cursors int) (sum byte) {
	length := len(data) / cursors
	for offset := 0; offset+4*lineBytes <= length; offset += 4 * lineBytes {
		for at := offset; at+4*lineBytes <= len(data); at += length {
			lines := (*[4 * lineBytes]byte)(data[at:])
			sum += lines[0] + lines[lineBytes] + lines[2*lineBytes] + lines[3*lineBytes]
		}
	}
	return sum
}
