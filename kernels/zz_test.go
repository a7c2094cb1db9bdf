package kernels

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/kernels/internal/layout"
)

// Serves timings: "type rows cols tokens cold" -> ns per matrix
func TestZZ(t *testing.T) {
	if os.Getenv("ZZ") == "" {
		return
	}
	arena, _ := memory.Map(192 << 20)
	c, rng := fastestCore(), rand.New(rand.NewPCG(1, 1))
	sc := bufio.NewScanner(os.Stdin)
	last, next := "", 0
	var f *Format
	var size int
	for sc.Scan() {
		var name string
		var rows, cols, tokens, cold int
		fmt.Sscan(sc.Text(), &name, &rows, &cols, &tokens, &cold, &zzCursors, &zzAhead, &zzX)
		if key := fmt.Sprint(name); key != last {
			last = key
			for _, typ := range layout.Types() {
				if typ.Name == name {
					f, _ = FormatOf(typ.ID)
				}
			}
			w := pack(f, randomWeights(rng, f, 16, 1024, func() byte { return byte(rng.Uint32()) }), 16, 1024)
			for o := 0; o < len(arena); o += len(w.Data) {
				copy(arena[o:], w.Data)
			}
		}
		size = f.PackedBytes(rows, cols)
		in := Rows[byte]{Stride: (c.InputBytes(f, cols)+63)&^63 | 64, Index: indexes(tokens)}
		in.Data = make([]byte, tokens*in.Stride+4096)
		x := randomFloats(rng, cols)
		for i := range tokens {
			c.Prepare(f, in.row(i), x)
		}
		out := Rows[float32]{make([]float32, tokens*rows), rows, in.Index}
		c.MatMul(out, Matrix{f, rows, cols, arena}, in)
		n := 0
		start := time.Now()
		for ; n == 0 || time.Since(start) < 1000*time.Microsecond; n++ {
			o := 0
			if cold > 0 {
				next++
				o = next * 37 % (len(arena) / size) * size
			}
			c.MatMul(out, Matrix{f, rows, cols, arena[o:]}, in)
		}
		fmt.Println(time.Since(start).Nanoseconds() / int64(n))
	}
}
