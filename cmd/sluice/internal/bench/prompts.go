package bench

import (
	_ "embed"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/sluice/sluice/client"
)

// corpus has sentences on many subjects. Random token ids would choose other experts than text does.
//
//go:embed corpus.txt
var corpus string

// words returns the first n words of the text with the given number: the corpus, shuffled as often
// as needed. It starts with its number, so that two texts share next to no prefix.
func words(number, n int) string {
	random := rand.New(rand.NewPCG(uint64(number), 0))
	sentences := strings.Split(strings.TrimSpace(corpus), "\n")
	all := []string{fmt.Sprintf("%d.", number)}
	for len(all) < n {
		random.Shuffle(len(sentences), func(i, j int) { sentences[i], sentences[j] = sentences[j], sentences[i] })
		all = append(all, strings.Fields(strings.Join(sentences, " "))...)
	}
	return strings.Join(all[:n], " ")
}

// prompt returns a prompt of exactly tokens tokens if there is a tokenizer, and else of about as many.
func (b *bench) prompt(number, tokens int) client.Prompt {
	if b.Encode == nil {
		return client.Prompt{Text: words(number, max(1, int(float64(tokens)/b.tokensPerWord+0.5)))}
	}
	ids := b.Encode(words(number, tokens)) // a word is at least one token
	return client.Prompt{Tokens: ids[:min(tokens, len(ids))]}
}
