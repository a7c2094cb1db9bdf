package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// zero clears the bytes from one offset of a file up to another.
func zero(t *testing.T, path string, from, to int64) {
	t.Helper()
	content, err := os.ReadFile(path)
	check(t, err)
	clear(content[from:to])
	check(t, os.WriteFile(path, content, 0o600))
}

func TestADamagedFileStopsARunUntilItIsMadeAgain(t *testing.T) {
	t.Parallel()
	model := []string{"--model", testmodel.Dir(t, "moe"), "--quant", "bf16", "--cache-dir", filepath.Join(t.TempDir(), "cache")}
	with := func(args ...string) outcome { return sluice(t, slices.Concat(args, model)...) }
	run := func() outcome {
		return with("run", "Why is the sky blue?", "--json", "--seed", "1", "--max-tokens", "8", "--ignore-eos", "--expert-cache",
			"50%")
	}
	want := run().results(t, 0)[0].Tokens
	expectRepair := func(path string, remedy ...string) {
		t.Helper()
		got := run()
		said := got.stdout + got.stderr
		if got.status != 1 || !strings.Contains(said, filepath.Base(path)) ||
			!strings.Contains(said, "'sluice "+strings.Join(remedy, " ")+"'") {
			t.Errorf("got %+v", got)
		}
		with(remedy...)
		if got := run().results(t, 0)[0].Tokens; !slices.Equal(got, want) {
			t.Errorf("after %q: got %v, want %v", remedy, got, want)
		}
	}

	path := strings.TrimSpace(with("pull").stdout)
	file, err := gguf.Open(path)
	check(t, err)
	check(t, file.Close())
	for _, name := range []string{"token_embd.weight", "blk.1.ffn_up_exps.weight"} {
		tensor, _ := file.Tensor(name)
		// Between the blocks that the fingerprint samples, so that only the read of the weights can tell.
		zero(t, path, tensor.Offset+2*4096, tensor.Offset+tensor.Bytes/2-2*4096)
		expectRepair(path, "pull")
	}

	pack := strings.TrimSpace(with("experts", "pack").stdout)
	info, err := os.Stat(pack)
	check(t, err)
	zero(t, pack, info.Size()/3, info.Size()/2)
	expectRepair(pack, "experts", "pack")
}
