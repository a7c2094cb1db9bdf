package spelling

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func TestNearest(t *testing.T) {
	known := []string{"stop", "top_p", "temperature", "max_tokens", "threads", "seed", "model_name", "model", "date", "q4_0"}
	for typed, want := range map[string]string{
		"temp": "temperature", "temprature": "temperature", "maxTokens": "max_tokens", "max_new_tokens": "max_tokens",
		"topp": "top_p", "stops": "stop", "THREDS": "threads", "sede": "seed", "modle": "model", //nolint:misspell // a user's slip
		"": "", "/": "", "debug": "", "rate": "", "num_parallel": "", "mod": "", "q8_0": "", "model_dir": "",
		strings.Repeat("stop", 1000): "",
	} {
		if got := Nearest(typed, known); got != want {
			t.Errorf("Nearest(%q) = %q, want %q", typed, got, want)
		}
	}
}

func TestAnyOneSlipIsCorrected(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	known := []string{"temperature", "max_tokens", "threads", "messages", "priority"}
	for range 1000 {
		want, letter := known[random.IntN(len(known))], string(rune('a'+random.IntN(26)))
		i := random.IntN(len(want) - 1)
		for _, slip := range []string{want[i+1:], letter + want[i:], letter + want[i+1:], want[i+1:i+2] + want[i:i+1] + want[i+2:]} {
			if got := Corrected(want[:i]+slip, known); got != want {
				t.Fatalf("Corrected(%q) = %q, want %q", want[:i]+slip, got, want)
			}
		}
	}
}
