package constrain

import (
	"slices"
	"testing"
)

func TestForcedSpellsWhatMustComeNext(t *testing.T) {
	texts := testVocabulary().texts
	vocabulary := NewVocabulary(append(texts, "first", "firs", "_name", "_names", `":`), []int32{endToken})
	grammar := mustCompile(t, `{"type":"object","required":["first_name"],"additionalProperties":false,
		"properties":{"first_name":{"enum":["firstborn","quiz"]}}}`)
	for before, want := range map[string][]string{
		`{`:                     nil, // space may follow
		`{"`:                    {"first", "_name", `":`},
		`{"first_name":"`:       nil,
		`{"first_name":"qui`:    {"z", `"`},
		`{"first_name":"quiz"}`: nil,
	} {
		m := NewMatcher(grammar, vocabulary)
		if err := m.AcceptText(before); err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, token := range m.Forced(nil) {
			got = append(got, vocabulary.texts[token])
			if err := m.Accept(token); err != nil {
				t.Errorf("after %s: %v", before, err)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("after %s come %q, want %q", before, got, want)
		}
	}
}
