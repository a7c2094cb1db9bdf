//go:build integration

package samebits

import (
	"crypto/sha256"
	"encoding/binary"
	"flag"
	"fmt"
	"hash"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/kernels"
)

var (
	onlyISA     = flag.String("isa", "", "compute with only this instruction set")
	digestsPath = flag.String("digests", "", "write each trial's digest to this file, to compare with another machine's")
)

// digest sums up all that a trial has computed.
type digest struct {
	hash.Hash
	t *testing.T
}

// add takes numbers, and slices and structs of them.
func (d digest) add(values ...any) {
	for _, value := range values {
		check(d.t, binary.Write(d, binary.LittleEndian, value))
	}
}

// trial computes something, and adds it to d.
type trial func(t *testing.T, d digest, isa kernels.ISA)

// slowTrials starts the names of those that would take minutes without vector instructions.
const slowTrials = "long/"

func TestEveryInstructionSetGivesTheSameBits(t *testing.T) {
	isas := kernels.Supported()
	if *onlyISA != "" {
		isa, err := kernels.ChooseISA(*onlyISA)
		check(t, err)
		isas = []kernels.ISA{isa}
	}
	trials := languageTrials()
	maps.Copy(trials, weightTrials())
	maps.Copy(trials, encoderTrials())
	trials["elementary functions"], trials["sampling"] = elementaryFunctions, samplers

	var mu sync.Mutex
	var lines []string
	t.Cleanup(func() {
		if *digestsPath != "" {
			slices.Sort(lines)
			check(t, os.WriteFile(*digestsPath, []byte(strings.Join(lines, "")), 0o600))
		}
	})
	for name, run := range trials {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sums := map[string][]kernels.ISA{}
			for _, isa := range isas {
				if isa == kernels.Plain && len(isas) > 1 && strings.HasPrefix(name, slowTrials) {
					continue
				}
				d := digest{sha256.New(), t}
				run(t, d, isa)
				sum := fmt.Sprintf("%.12x", d.Sum(nil))
				sums[sum] = append(sums[sum], isa)
			}
			if len(sums) != 1 {
				t.Errorf("the instruction sets disagree: %v", sums)
			}
			mu.Lock()
			defer mu.Unlock()
			for sum := range sums {
				lines = append(lines, name+" "+sum+"\n")
			}
		})
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, path string) *gguf.File {
	file, err := gguf.Open(path)
	check(t, err)
	t.Cleanup(func() { file.Close() })
	return file
}

func newRandom() *rand.Rand { return rand.New(rand.NewPCG(1, 2)) }

// randomFloats are from -size to size. They come from integers, so that no processor's arithmetic has a part in them.
func randomFloats(random *rand.Rand, n int, size float32) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(random.Int32N(1<<24)-1<<23) / (1 << 23) * size
	}
	return values
}

func randomTokens(n int) []int32 {
	random, tokens := newRandom(), make([]int32, n)
	for i := range tokens {
		tokens[i] = random.Int32N(256)
	}
	return tokens
}
