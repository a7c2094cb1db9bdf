// Genmodel writes a model with random weights, to measure speed and memory at sizes for which no
// download is wanted. It has the tensors of a published model, or else is a granitemoe of any shape.
//
//	go run ./bench/genmodel -like qwen3-30b-a3b model.gguf
//	go run ./bench/genmodel -layers 8 -type q4_k model.gguf
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/quant"
	"github.com/sluice/sluice/internal/checkpoint/synth"
	"github.com/sluice/sluice/internal/host/progress"
)

func main() {
	model := synth.Model{Type: gguf.Q8_0}
	like := flag.String("like", "", "take shapes and types from this `model`: "+strings.Join(synth.Originals(), ", "))
	layers := flag.Int("layers", 0, "layers (default: 32, or all of the -like model)")
	mix := flag.String("mix", "", "the -like model's weight `types`: "+strings.Join(synth.Mixes(), ", ")+" (default: its usual ones)")
	hasHead := flag.Bool("head", false, "add the -like model's prediction head")
	flag.IntVar(&model.Hidden, "hidden", 2048, "hidden size")
	flag.IntVar(&model.FeedForward, "feed-forward", 768, "inner size of an expert")
	flag.IntVar(&model.Heads, "heads", 16, "attention heads")
	flag.IntVar(&model.KVHeads, "kv-heads", 4, "key and value heads")
	flag.IntVar(&model.Experts, "experts", 128, "experts in a layer")
	flag.IntVar(&model.TopK, "top-k", 8, "experts that a token uses in a layer")
	flag.IntVar(&model.Vocab, "vocab", 32000, "tokens in the vocabulary")
	flag.IntVar(&model.Context, "context", 8192, "context length")
	flag.Uint64Var(&model.Seed, "seed", 1, "seed of the weights")
	flag.Func("type", "weight `type` (default Q8_0)", func(name string) (err error) {
		model.Type, err = quant.TypeNamed(name)
		return err
	})
	flag.Parse()
	if flag.NArg() != 1 {
		fmt.Fprintln(os.Stderr, "usage: genmodel [flags] FILE.gguf")
		flag.PrintDefaults()
		os.Exit(2)
	}
	model.Layers = cmp.Or(*layers, 32)
	write := model.Write
	if *like != "" {
		write = synth.Replica{Of: *like, Mix: *mix, Layers: *layers, Seed: model.Seed, HasHead: *hasHead}.Write
		flag.Visit(func(f *flag.Flag) {
			if !slices.Contains([]string{"like", "mix", "layers", "seed", "head"}, f.Name) {
				fmt.Fprintf(os.Stderr, "genmodel: -%s does not go with -like\n", f.Name)
				os.Exit(2)
			}
		})
	} else if *hasHead || *mix != "" {
		fmt.Fprintln(os.Stderr, "genmodel: -head and -mix need -like")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := write(ctx, flag.Arg(0), progress.To(os.Stderr, slog.Default())); err != nil {
		fmt.Fprintln(os.Stderr, "genmodel:", err)
		os.Exit(1)
	}
}
