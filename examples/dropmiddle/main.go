// Dropmiddle shows what dropping the middle of long prompts gains in speed, and costs in quality. It cuts a text
// into prompts, each with the words that really follow it. With `sluice serve` running:
//
//	go run ./examples/dropmiddle -streams 4 -words 1000 book.txt
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
)

const (
	headTokens        = 16 // models attend heavily to the first few positions ("attention sinks")
	continuationWords = 50
	answerTokens      = 32
)

func main() {
	url := flag.String("nats", nats.DefaultURL, "the NATS server")
	streams := flag.Int("streams", 4, "prompts in the batch")
	words := flag.Int("words", 1000, "words in a prompt")
	tail := flag.Int("tail", 128, "tokens to keep at the end of a prompt")
	flag.Parse()
	if flag.NArg() != 1 || *streams < 1 || *words < 1 || *tail < 1 {
		log.Fatal("give one text file, and numbers above 0; see -help")
	}
	if err := run(*url, flag.Arg(0), *streams, *words, *tail); err != nil {
		log.Fatal(err)
	}
}

func run(url, path string, streams, promptWords, tailTokens int) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	words, each := strings.Fields(string(text)), promptWords+continuationWords
	if len(words)/streams < each {
		return fmt.Errorf("%s has %d words, too few for %d times %d: lower -streams or -words", path, len(words), streams, each)
	}
	conn, err := nats.Connect(url)
	if err != nil {
		return err
	}
	defer conn.Close()
	batch := client.New(conn, "").NewBatch()
	defer batch.Close()

	// Each prompt has two streams: one stays whole, and one loses its middle.
	var whole, cut []string
	continuations := map[string]client.Prompt{}
	for i := range streams {
		piece := words[i*each:][:each]
		job := client.Job{Prompt: client.Prompt{Text: strings.Join(piece[:promptWords], " ")}, Raw: true}
		continuation := client.Prompt{Text: " " + strings.Join(piece[promptWords:], " ")}
		whole, cut = append(whole, "whole-"+strconv.Itoa(i)), append(cut, "cut-"+strconv.Itoa(i))
		continuations[whole[i]], continuations[cut[i]] = continuation, continuation
		if err := errors.Join(batch.Add(whole[i], job), batch.Add(cut[i], job)); err != nil {
			return err
		}
	}

	fmt.Println("Before")
	if err := show(batch.Prefill(ctx, client.Only(whole...), client.Sampling{})); err != nil {
		return err
	}
	if err := measure(ctx, batch, client.Only(whole...), continuations); err != nil {
		return err
	}

	fmt.Println("After")
	if err := show(batch.Prefill(ctx, client.Only(cut...), client.Sampling{})); err != nil {
		return err
	}
	err = show(batch.Keep(ctx, client.Only(cut...), func(_ string, positions int) (kept []int) {
		for position := range positions {
			if position < headTokens || position >= positions-tailTokens {
				kept = append(kept, position)
			}
		}
		return kept
	}))
	if err != nil {
		return err
	}
	return measure(ctx, batch, client.Only(cut...), continuations)
}

// measure prints the perplexity of the true continuations, and the speed of decoding.
func measure(ctx context.Context, batch *client.Batch, streams client.Selection, continuations map[string]client.Prompt) error {
	if err := show(batch.Score(ctx, streams, func(id string) client.Prompt { return continuations[id] })); err != nil {
		return err
	}
	return show(batch.Decode(ctx, streams, client.Sampling{MaxTokens: answerTokens, IgnoreEOS: true}))
}

func show(report client.Report, err error) error {
	fmt.Printf("%v\n\n", report)
	return err
}
