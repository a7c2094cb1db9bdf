package spelling

import "testing"

func TestNearest(t *testing.T) {
	known := []string{"stop", "top_p", "temperature", "max_tokens", "threads", "seed"}
	for typed, want := range map[string]string{
		"temp": "temperature", "temprature": "temperature", "maxTokens": "max_tokens", "max_new_tokens": "max_tokens",
		"topp": "top_p", "stops": "stop", "THREDS": "threads", "sede": "seed",
	} {
		if got := Nearest(typed, known); got != want {
			t.Errorf("Nearest(%q) = %q, want %q", typed, got, want)
		}
	}
}
